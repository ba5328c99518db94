/* links: symlinks as rclone stores them. The link `a` is the object a.rclonelink, which holds its target.
 *
 * Such a link's version ends in the suffix too, which tells a later change where its object is. If something
 * else has the name `a`, the object is an ordinary file.
 */
#pragma once

#include "s3.h"

#define S3_LINK_SUFFIX ".rclonelink"

/* Whether a file of this name and size may be one. */
bool s3_link_is_likely(const GString *name, uint64_t size_bytes);
/* `key` has the suffix. Describes the link, or a plain file if the object is none. */
int s3_link_read(struct s3 *s3, const GString *key, struct object *ret, struct store_details *ret_details,
		 struct error *err);
/* For a `key` without the suffix that holds nothing. -ENOENT if there is no such link either. */
int s3_link_stat(struct s3 *s3, const GString *key, struct object *ret, struct store_details *ret_details,
		 struct error *err);
/* If `seen` is such a link, turns `key` and `seen` into those of its object, and returns true. */
bool s3_link_locate(GString *key, struct object *seen);

/* Absent names cost a second request only in a bucket that has been seen to hold such links. */
void s3_links_open(struct s3 *s3);
void s3_links_note_seen(struct s3 *s3);
