#include "manifest/digest.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

struct digest {
	EVP_MD_CTX *context;
};

struct digest *digest_new(void)
{
	struct digest *digest = g_new(struct digest, 1);
	digest->context = EVP_MD_CTX_new();
	if (!EVP_DigestInit_ex(digest->context, EVP_sha256(), NULL))
		g_error("libcrypto has no SHA-256");
	return digest;
}

void digest_add(struct digest *digest, const void *data, size_t bytes)
{
	EVP_DigestUpdate(digest->context, data, bytes);
}

struct sha256 digest_end(struct digest *digest)
{
	unsigned char bytes[SHA256_DIGEST_LENGTH];
	struct sha256 sha256;
	EVP_DigestFinal_ex(digest->context, bytes, NULL);
	EVP_DigestInit_ex(digest->context, NULL, NULL);
	for (size_t i = 0; i < sizeof(bytes); i++)
		g_snprintf(sha256.hex + 2 * i, 3, "%02x", bytes[i]);
	return sha256;
}

void digest_free(struct digest *const *digest)
{
	EVP_MD_CTX_free((*digest)->context);
	g_free(*digest);
}

char *digest_line(const struct sha256 *sha256, const char *name)
{
	g_autoptr(GString) escaped = g_string_new(name);
	unsigned escapes = g_string_replace(escaped, "\\", "\\\\", 0);
	escapes += g_string_replace(escaped, "\n", "\\n", 0);
	escapes += g_string_replace(escaped, "\r", "\\r", 0);
	return g_strdup_printf("%s%s  %s\n", escapes ? "\\" : "", sha256->hex, escaped->str);
}
