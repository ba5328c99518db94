/* metadata: an object's kind, mode, owner, mtime and ACLs, as its user metadata holds them.
 *
 * tierfs has a header of its own, and beside it writes the ones that s3fs and rclone use. Those tools keep
 * headers that they do not know, so where the two disagree, theirs were set later.
 */
#pragma once

#include "s3.h"

#define S3_META "x-amz-meta-"
#define S3_METADATA S3_META "tierfs"

/* What else S3_METADATA says. All empty if tierfs has not written the object. */
struct s3_writer {
	char write_id[WRITE_ID_BYTES];
	char node[17];
};

/* `object` comes with its size and the defaults. Metadata that makes no sense is ignored. -EPROTONOSUPPORT if
 * a newer tierfs wrote it. */
int s3_metadata_read(const struct http_reply *reply, struct object *object, struct s3_writer *ret_writer);
bool s3_metadata_is_from_other_node(const struct s3 *s3, const struct http_reply *reply);
/* Whether s3_metadata_add() has the say over this header. */
bool s3_metadata_is_ours(const char *name);
/* Call it once the call has all its other metadata. -EFBIG if that leaves no room. */
int s3_metadata_add(const struct s3 *s3, struct s3_call *call, const struct store_change *change,
		    struct error *err);
