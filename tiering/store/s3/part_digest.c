#include "part_digest.h"

#include "sigv4.h"

void s3_part_digest_probe(struct s3 *s3, const GString *key, const char *query)
{
	if (s3->features.answers[FEATURE_PART_SHA256] != ANSWER_UNKNOWN)
		return;
	g_autofree char *first = g_strconcat("partNumber=1&", query, NULL);
	g_autofree char *wrong = sigv4_hash("a", 1);
	AUTO_CALL struct s3_call call = {.method = "PUT",
					 .key = key,
					 .query = first,
					 .body = "b",
					 .body_bytes = 1,
					 .body_hash = wrong};
	int r = s3_call_run(&s3->client, &call, NULL);
	if (r == 0 || s3_call_is_unsupported(&call, r))
		s3_features_learn(
			&s3->features, FEATURE_PART_SHA256,
			r < 0 && g_strcmp0(xml_text(call.xml, "Code"), "XAmzContentSHA256Mismatch") == 0);
}

int s3_part_digest_send(struct s3 *s3, struct s3_call *call, const void *body, size_t bytes,
			struct error *err)
{
	bool refused = false;
	if (s3_features_have(&s3->features, FEATURE_PART_SHA256)) {
		g_autofree char *hash = sigv4_hash(body, bytes);
		call->body = body;
		call->body_bytes = bytes;
		call->body_hash = hash;
		int r = s3_call_run(&s3->client, call, err);
		call->body_hash = NULL;
		/* A bucket with Object Lock insists on an MD5. */
		if (!(refused = s3_call_is_unsupported(call, r)))
			return r;
	}
	s3_call_body(call, body, bytes);
	TRY(s3_call_run(&s3->client, call, err));
	if (refused)
		s3_features_learn(&s3->features, FEATURE_PART_SHA256, false);
	return 0;
}
