/* object: one object: its metadata and its bytes. */
#pragma once

#include "s3.h"

void s3_guess(const struct s3 *s3, bool directory, int64_t mtime_ns, struct object *ret);
/* Gives sizes as stored. `ret_details` gets no target. The last two may be NULL. */
int s3_head(struct s3 *s3, const GString *key, struct object *ret, struct store_details *ret_details,
	    struct http_reply *ret_reply, struct error *err);
/* Reads exactly this range of this version. `ret` may be NULL. */
int s3_fill(struct s3 *s3, const GString *key, const char *version, uint64_t offset_bytes, char *buf,
	    size_t bytes, struct object *ret, struct error *err);
/* Describes whichever version is there, and reads as much of it as fits. */
int s3_read_small(struct s3 *s3, const GString *key, char *buf, size_t bytes, struct object *ret,
		  struct store_details *ret_details, struct error *err);
/* Describes an object of at most S3_SYMLINK_BYTES, with its target if it is a symlink. */
int s3_read_symlink(struct s3 *s3, const GString *key, struct object *ret, struct store_details *ret_details,
		    struct error *err);
int s3_read(struct store *store, const char *key, const char *version, uint64_t offset_bytes, void *buf,
	    size_t bytes, struct object *ret, struct error *err);
int s3_read_any(struct store *store, const char *key, void *buf, size_t bytes, struct object *ret,
		struct error *err);
/* -ESTALE unless the key holds `expected` now, or is free if that is NULL. The next two may be NULL. */
int s3_expect(struct s3 *s3, const GString *key, const struct object *expected, struct object *ret,
	      struct http_reply *ret_reply, struct error *err);
/* Whatever the key holds. The caller has just checked that (I7). */
int s3_delete(struct s3 *s3, const GString *key, struct error *err);
