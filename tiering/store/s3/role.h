/* role: temporary keys from STS. */
#pragma once

#include "access_keys.h"
#include "source_request.h"

/* A role is assumed with a web identity's token, or else with other keys. Only `arn` is always needed. */
struct s3_role {
	const char *arn, *session, *external_id, *duration_s;
	const char *token_path;
	const struct s3_keys *keys;
};
int s3_keys_from_role(const struct s3_sources *sources, const struct s3_role *role, struct s3_keys *ret,
		      struct error *err);
