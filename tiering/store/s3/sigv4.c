#include "sigv4.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

#define DATE_BYTES 8

char *sigv4_encode(const char *bytes, size_t length, bool keep_slashes)
{
	/* Told to keep any character, GLib keeps NULs too. */
	g_autofree char *text = g_uri_escape_bytes((const guint8 *)bytes, length, NULL);
	g_auto(GStrv) parts = g_strsplit(text, "%2F", -1);
	return g_strjoinv(keep_slashes ? "/" : "%2F", parts);
}

static struct sigv4_digest sigv4_hmac(const void *key, size_t key_bytes, const char *text)
{
	struct sigv4_digest digest;
	HMAC(EVP_sha256(), key, (int)key_bytes, (const unsigned char *)text, strlen(text), digest.bytes,
	     NULL);
	return digest;
}

static void sigv4_append_hex(GString *text, struct sigv4_digest digest)
{
	for (size_t i = 0; i < sizeof(digest.bytes); i++) {
		g_string_append_c(text, "0123456789abcdef"[digest.bytes[i] >> 4]);
		g_string_append_c(text, "0123456789abcdef"[digest.bytes[i] & 15]);
	}
}

char *sigv4_hex(const struct sigv4_digest *digest)
{
	GString *text = g_string_new(NULL);
	sigv4_append_hex(text, *digest);
	return g_string_free(text, FALSE);
}

/* By name alone: the colon would put x-amz-copy-source after x-amz-copy-source-range. */
static int sigv4_compare_headers(const void *left, const void *right)
{
	const char *a = *(char *const *)left, *b = *(char *const *)right;
	size_t a_bytes = strcspn(a, ":"), b_bytes = strcspn(b, ":");
	int order = memcmp(a, b, MIN(a_bytes, b_bytes));
	return order ? order : (a_bytes > b_bytes) - (a_bytes < b_bytes);
}

static struct sigv4_digest sigv4_hash_request(const struct sigv4_request *request, GString *names)
{
	g_autoptr(GString) text = g_string_new(NULL);
	g_string_printf(text, "%s\n%s\n%s\n", request->method, request->path, request->query);
	g_ptr_array_sort(request->headers, sigv4_compare_headers);
	for (unsigned i = 0; i < request->headers->len; i++) {
		const char *header = request->headers->pdata[i];
		g_string_append_printf(names, "%s%.*s", i ? ";" : "", (int)strcspn(header, ":"), header);
		for (const char *c = header; *c; c++)
			if (c[0] != ' ' || c[1] != ' ')
				g_string_append_c(text, *c);
		g_string_append_c(text, '\n');
	}
	g_string_append_printf(text, "\n%s\n%s", names->str, request->payload_hash);

	struct sigv4_digest digest;
	SHA256((const unsigned char *)text->str, text->len, digest.bytes);
	return digest;
}

char *sigv4_authorization(const struct sigv4_request *request, const char *key_id, const char *secret)
{
	g_autofree char *date = g_strndup(request->timestamp, DATE_BYTES);
	g_autofree char *scope =
		g_strdup_printf("%s/%s/%s/aws4_request", date, request->region, request->service);
	g_autoptr(GString) names = g_string_new(NULL);
	g_autoptr(GString) statement = g_string_new(NULL);
	g_string_printf(statement, "AWS4-HMAC-SHA256\n%s\n%s\n", request->timestamp, scope);
	sigv4_append_hex(statement, sigv4_hash_request(request, names));

	g_autofree char *seed = g_strconcat("AWS4", secret, NULL);
	struct sigv4_digest digest = sigv4_hmac(seed, strlen(seed), date);
	const char *steps[] = {request->region, request->service, "aws4_request", statement->str};
	for (size_t i = 0; i < G_N_ELEMENTS(steps); i++)
		digest = sigv4_hmac(digest.bytes, sizeof(digest.bytes), steps[i]);

	GString *value = g_string_new(NULL);
	g_string_printf(value, "AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=", key_id,
			scope, names->str);
	sigv4_append_hex(value, digest);
	return g_string_free(value, FALSE);
}
