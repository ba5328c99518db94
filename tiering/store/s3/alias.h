/* alias: file names for the parts of S3 keys that cannot be file names. Pure; see docs/formats.md.
 *
 * An alias carries a check of the directory that it is in, and anywhere else it is an ordinary name. So a
 * file that is moved or copied keeps the name that its user sees, and never lands on another's key.
 *
 * `parent` is the mount's prefix followed by the store key of the directory.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum alias_kind {
	ALIAS_NONE,    /* The name stands for itself. */
	ALIAS_WHOLE,   /* It spells out its part. */
	ALIAS_LONG,    /* It has only the part's start, length and digest; a listing must supply the rest. */
	ALIAS_INVALID, /* It passes the check, yet no part of this type is ever given that name. */
};

bool alias_is_needed(const char *parent, const GString *part);
/* The caller frees it with g_free(). */
char *alias_make(const char *parent, const GString *part, bool directory);
/* Sets `part` to as much of the part as the name tells, and *ret_bytes to the whole part's length. */
enum alias_kind alias_read(const char *parent, const char *name, bool directory, GString *part,
			   size_t *ret_bytes);
