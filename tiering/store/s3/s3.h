/* s3: what the files of the S3 store share. docs/formats.md says how things are stored.
 *
 * A `const char *key` is a store key. A GString key is an S3 key, whole, and may hold NULs.
 */
#pragma once

#include "base/key.h"
#include "base/scope.h"
#include "client.h"
#include "server_features.h"

/* A symlink is padded to this unusual size, so that a listing shows which few objects might be one. */
#define S3_SYMLINK_BYTES 4391
#define S3_FOLDER_SUFFIX "_$folder$"
#define S3_DIRECTORY_TYPE "application/x-directory"

struct s3 {
	struct store store;
	struct s3_client client;
	struct budget *budget;
	char *state_path;
	char *opening; /* Random; tells this opening's uploads from earlier ones. */
	char *node;
	int64_t opened_ns; /* Stands in for the mtime of a directory, which a listing does not give. */
	struct s3_features features;
	pthread_mutex_t probing; /* For the next two. */
	int64_t probe_due_ns, probe_rest_ns;
	atomic_bool warned_of_archive;
	atomic_bool asked_for_tags; /* To learn whether the role may read any. */
	atomic_bool links_seen;
	atomic_bool uploads_to_tidy; /* An abort failed. */
	pthread_mutex_t lock;        /* For the rest. */
	char *probe_failure;
	GHashTable *long_parts; /* A cache, from a long alias to its part. */
	GHashTable *verdicts;   /* Another, which is suspects.c's. */
};

static inline struct s3 *s3_of(struct store *store)
{
	return (struct s3 *)store;
}
