#include "part_digest.h"

#include "sigv4.h"
#include "store/transfer.h"

#include <openssl/evp.h>

#define STEP_BYTES (256 << 10) /* It stays in the processor's cache. */

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)

static bool part_digest_mismatched(const struct s3_call *call)
{
	return g_strcmp0(xml_text(call->xml, "Code"), "XAmzContentSHA256Mismatch") == 0;
}

void s3_part_digest_probe(struct s3 *s3, const GString *key, const char *query)
{
	if (s3->features.answers[FEATURE_PART_SHA256] != ANSWER_UNKNOWN)
		return;
	g_autofree char *first = g_strconcat("partNumber=1&", query, NULL);
	g_autofree char *wrong = sigv4_hex(&(struct sigv4_digest){0});
	AUTO_CALL struct s3_call call = {
		.method = "PUT", .key = key, .query = first, .body = {"?", 1}, .body_hash = wrong};
	int r = s3_call_run(&s3->client, &call, NULL);
	if (r == 0 || s3_call_is_unsupported(&call, r))
		s3_features_learn(&s3->features, FEATURE_PART_SHA256, part_digest_mismatched(&call));
}

/* NULL if it cannot be read. */
static char *part_digest_make(int fd, uint64_t offset_bytes, uint64_t bytes)
{
	g_autoptr(EVP_MD_CTX) context = EVP_MD_CTX_new();
	g_autofree char *data = g_malloc(STEP_BYTES);
	struct sigv4_digest digest;
	bool good = EVP_DigestInit(context, EVP_sha256());
	for (uint64_t done_bytes = 0; good && done_bytes < bytes; done_bytes += STEP_BYTES) {
		size_t step_bytes = MIN(bytes - done_bytes, STEP_BYTES);
		good = transfer_read(fd, data, step_bytes, offset_bytes + done_bytes) == 0 &&
		       EVP_DigestUpdate(context, data, step_bytes);
	}
	return good && EVP_DigestFinal(context, digest.bytes, NULL) ? sigv4_hex(&digest) : NULL;
}

int s3_part_digest_send(struct s3 *s3, struct s3_call *call, int fd, uint64_t offset_bytes, uint64_t bytes,
			struct error *err)
{
	g_autofree char *hash = part_digest_make(fd, offset_bytes, bytes);
	if (!hash)
		return -EAGAIN;
	call->body = (struct http_body){NULL, bytes, fd, offset_bytes};
	call->body_hash = hash;
	int r = s3_call_run(&s3->client, call, err);
	call->body_hash = NULL;
	if (r == -ENODATA || part_digest_mismatched(call))
		return -EAGAIN;
	return s3_call_is_unsupported(call, r) ? -EOPNOTSUPP : r; /* As with Object Lock. */
}
