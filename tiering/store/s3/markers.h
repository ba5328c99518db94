/* markers: the empty objects that stand for a directory.
 *
 *   a/             tierfs, s3fs, goofys, rclone, Hadoop's S3A and the AWS console. It outranks the others.
 *   a              early s3fs, with a directory's content type or mode
 *   a_$folder$     Hadoop's S3N, and EMR
 *   a/_$folder$    the same, when it was given the name with a slash
 */
#pragma once

#include "page.h"

/* Whether an item of a directory's own listing is one of its markers. */
bool s3_marker_is_inside(const struct s3_item *item);
/* `key` is the directory's, with its slash. -ENOENT if it has neither a marker nor anything in it. */
int s3_markers_stat(struct s3 *s3, const GString *key, struct object *ret, struct store_details *ret_details,
		    struct error *err);
/* Removes them all, or gives -ENOTEMPTY. */
int s3_markers_remove(struct s3 *s3, const GString *key, struct store_removal *removal, struct error *err);
/* Makes `a/`, or sets its attributes. */
int s3_marker_put(struct s3 *s3, struct store_change *change, const GString *key, struct object *ret,
		  struct error *err);
