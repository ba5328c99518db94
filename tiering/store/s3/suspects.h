/* suspects: listed objects that may not be plain files, which takes a request to tell.
 *
 * The answers are remembered, so listing a directory again costs no more than its pages.
 * Locking  Any thread may call.
 */
#pragma once

#include "page.h"

/* Describes the object, and for a symlink sets *ret_target, which the caller frees. Leaves both as they are
 * if the object is gone or the server refuses to give it. */
int s3_suspects_examine(struct s3 *s3, const GString *key, const struct s3_item *item, struct object *ret,
			char **ret_target, struct error *err);

/* A lookup may find an empty object to be a directory. From then on, listings have to agree. */
void s3_suspects_note_directory(struct s3 *s3, const GString *key);
bool s3_suspects_include(struct s3 *s3, const GString *key);

void s3_suspects_open(struct s3 *s3);
