/* access_keys: a set of AWS keys: reading one from what a source said, and signing with it. */
#pragma once

#include "settings.h"
#include "sigv4.h"

#include <stdint.h>

struct s3_keys {
	char *id, *secret;
	char *token;                  /* May be NULL. */
	int64_t expires_ns;           /* Wall clock; 0 for never. */
	char region[S3_REGION_BYTES]; /* Where this machine is, if the source says; else "". */
};

/* Each returns whether it was given whole, well-formed keys. */
bool s3_keys_set(struct s3_keys *ret, const char *id, const char *secret, const char *token,
		 const char *expiration);
bool s3_keys_from_json(const GString *text, bool from_process, struct s3_keys *ret);
bool s3_keys_from_sts(const GString *text, struct s3_keys *ret);
void s3_keys_clear(struct s3_keys *keys);
/* Adds the time, the token and the signature to request.headers. */
void s3_keys_sign(const struct s3_keys *keys, struct sigv4_request request);
