/* s3: what the files of the S3 store share. docs/s3.md says how things are stored.
 *
 * A `const char *key` is a store key. A GString key is an S3 key, whole, and may hold NULs.
 */
#pragma once

#include "base/key.h"
#include "base/scope.h"
#include "store/s3/client.h"

/* A symlink is padded to this unusual size, so that a listing shows which few objects might be one. */
#define S3_SYMLINK_BYTES 4391
#define S3_METADATA "x-amz-meta-tierfs"

struct s3 {
	struct store store;
	struct s3_client client;
	struct budget *budget;
	char *state_path;
	char *opening; /* Random; tells this opening's uploads from earlier ones. */
	char *node;
	int64_t opened_ns; /* Stands in for the mtime of a directory, which a listing does not give. */
	/* Of guard.c: what it knows of the server, and how often it has asked. */
	pthread_mutex_t probing;
	atomic_uint conditions, probes;
	atomic_bool uploads_to_tidy; /* An abort failed. */
	pthread_mutex_t lock;        /* For long_parts. */
	GHashTable *long_parts;      /* A cache, from a long alias to its part. */
};

static inline struct s3 *s3_of(struct store *store)
{
	return (struct s3 *)store;
}

/* keys.c */

/* -ENOENT if the key holds an alias that stands for nothing. */
int s3_resolve(struct s3 *s3, const char *key, GString **ret, struct error *err);
int s3_accepts(struct store *store, const char *key);

/* page.c */

struct s3_item {
	GString *part; /* What follows the prefix that was listed; a directory's lacks the last slash. */
	bool directory;
	uint64_t size_bytes;
	int64_t mtime_ns;
	char version[VERSION_BYTES];
};

struct s3_page {
	bool deep;        /* The caller sets it to list with no delimiter. Then a part may hold slashes. */
	GPtrArray *items; /* In the order of the reply. */
	char *token;      /* NULL on the last page. */
};

/* Accepts NULL. */
void s3_item_free(void *data);
/* False if the reply is not a well-formed page of keys that start with `prefix`. */
bool s3_page_parse(const struct xml *root, const GString *prefix, struct s3_page *ret);
/* Replaces `page`, which starts with no items or token, with the next one. An `items_max` of 0 asks for a
 * full page. */
int s3_page_next(struct s3 *s3, const GString *prefix, unsigned items_max, struct s3_page *page,
		 struct error *err);
void s3_page_clear(struct s3_page *page);

/* list.c */

int s3_list(struct store *store, const char *directory_key, store_page_fn *give, void *arg,
	    struct error *err);
/* Whether a directory has a marker, and whether it has anything else. */
int s3_peek(struct s3 *s3, const GString *key, bool *ret_marked, bool *ret_occupied, struct error *err);

/* object.c */

/* False if `etag` is NULL or unfit to be a version. */
bool s3_version_from_etag(const char *etag, char ret[VERSION_BYTES]);
void s3_guess(const struct s3 *s3, bool directory, int64_t mtime_ns, struct object *ret);
/* The value of S3_METADATA. The caller frees it with g_free(). */
char *s3_metadata(const struct store_change *change);
/* Gives sizes as stored. `ret_details` gets no target. The last two may be NULL. */
int s3_head(struct s3 *s3, const GString *key, struct object *ret, struct store_details *ret_details,
	    struct http_reply *ret_reply, struct error *err);
/* Reads exactly this range of this version. */
int s3_fill(struct s3 *s3, const GString *key, const char *version, uint64_t offset_bytes, char *buf,
	    size_t bytes, struct error *err);
/* Describes an object of S3_SYMLINK_BYTES, with its target if it is a symlink. */
int s3_read_symlink(struct s3 *s3, const GString *key, struct object *ret, struct store_details *ret_details,
		    struct error *err);
int s3_stat(struct store *store, const char *key, struct object *ret, struct store_details *ret_details,
	    struct error *err);
int s3_read(struct store *store, const char *key, const char *version, uint64_t offset_bytes, void *buf,
	    size_t bytes, struct error *err);
int s3_read_any(struct store *store, const char *key, void *buf, size_t bytes, struct object *ret,
		struct error *err);

/* guard.c */

/* -ESTALE unless the key holds `expected` now, or is free if that is NULL. */
int s3_expect(struct s3 *s3, const GString *key, const struct object *expected, struct http_reply *ret_reply,
	      struct error *err);
int s3_proceed(struct s3 *s3, const struct store_change *change, uint64_t sent_bytes, struct error *err);
/* Runs the call that makes a change visible, so that it replaces only what the change expects (I7). */
int s3_publish(struct s3 *s3, const struct store_change *change, struct s3_call *call, struct error *err);
/* Whether the server refuses to copy a source that is not the version named. */
bool s3_guards_sources(struct s3 *s3);
/* Has a DELETE remove only this version, if the server can do that. */
bool s3_guard_delete(struct s3 *s3, struct s3_call *call, const char *version);

/* write.c */

int s3_may_write(struct s3 *s3, struct error *err);
int s3_put(struct store *store, const struct store_change *change, const struct store_source *source,
	   struct object *ret, struct error *err);
int s3_copy(struct store *store, const struct store_change *change, const char *from_key,
	    const struct object *from, bool moving, struct object *ret, struct error *err);

/* multipart.c */

struct s3_upload {
	struct s3 *s3;
	const struct store_change *change;
	const GString *key;
	uint64_t size_bytes;
	int fd;                  /* The source, unless from_key is set. */
	const GString *from_key; /* With `from`, the source of a copy. */
	const struct object *from;
	bool relayed;     /* The copy is read and sent back, not made by the server. */
	const char *data; /* If set, the source in place of `fd`. */
};

/* Sends some of the upload's bytes with `call`, as a whole object or as a part, and gives their ETag. */
int s3_send_range(const struct s3_upload *upload, struct s3_call *call, uint64_t offset_bytes, uint64_t bytes,
		  char ret_version[VERSION_BYTES], struct error *err);
/* `start` has the object's headers. */
int s3_multipart(const struct s3_upload *upload, struct s3_call *start, uint64_t part_bytes_min,
		 char ret_version[VERSION_BYTES], struct error *err);

/* ledger.c: the multipart uploads that this node has begun and not ended, a file each. */

int s3_ledger_add(struct s3 *s3, const GString *key, const char *upload_id, char **ret_path,
		  struct error *err);
/* Aborts the upload, or leaves it to s3_tidy(). `path` may be NULL. */
void s3_ledger_abandon(struct s3 *s3, const GString *key, const char *upload_id, const char *path);
int s3_tidy(struct store *store, struct error *err);

/* remove.c */

void s3_remove(struct store *store, struct store_removal *removals, size_t count, struct error *err);

/* spread.c */

typedef int s3_task_fn(void *arg, size_t nth, struct error *err);
/* Runs tasks 0 to count - 1 on the caller's thread and some more. The first failure ends it. */
int s3_spread(size_t count, unsigned threads_max, s3_task_fn *task, void *arg, struct error *err);
