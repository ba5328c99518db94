/* server_features: what the server has been seen to support. Only a definite answer is recorded.
 *
 * Locking  None: it is all atomics.
 */
#pragma once

#include <jansson.h>
#include <stdatomic.h>
#include <stdbool.h>

#define S3_PARTS_MAX 10000

enum s3_feature {
	FEATURE_PUT_IF_FREE,          /* If-None-Match: * refuses a key that is taken. */
	FEATURE_PUT_IF_MATCH,         /* If-Match tells one version from another, */
	FEATURE_QUOTED_ETAG,          /* even if the ETag is in quotes, */
	FEATURE_PUT_IF_PRESENT,       /* and refuses a key that is gone. */
	FEATURE_DELETE_IF_MATCH,      /* MinIO ignores it. */
	FEATURE_COPY_SOURCE_IF_MATCH, /* Ceph 16 ignores it. */
	FEATURE_COPY_CONDITIONS,      /* On a copy, If-Match and If-None-Match are about the destination. */
	FEATURE_PART_COPY,
	FEATURE_PART_SHA256, /* It checks a part against the SHA-256 that is signed. */
	/* These two are accepted, which does not show that they hold. */
	FEATURE_PART_SOURCE_IF_MATCH,
	FEATURE_COMPLETION_CONDITIONS,
	FEATURE_COUNT,
};

enum s3_answer {
	ANSWER_UNKNOWN,
	ANSWER_NO,
	ANSWER_YES,
};

/* Starts as zeroes. */
struct s3_features {
	_Atomic enum s3_answer answers[FEATURE_COUNT];
	atomic_uint parts_max; /* 0 unless it has proved to be below S3_PARTS_MAX. */
};

void s3_features_learn(struct s3_features *features, enum s3_feature feature, bool supported);
bool s3_features_have(const struct s3_features *features, enum s3_feature feature);
bool s3_features_lack(const struct s3_features *features, enum s3_feature feature);
/* Adds what is known to `object`. */
void s3_features_describe(const struct s3_features *features, json_t *object);
