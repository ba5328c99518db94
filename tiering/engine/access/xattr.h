/* xattr: extended attributes, which stay in the index. */
#pragma once

#include "engine/call.h"
#include "index/records.h"

#include <glib.h>

int xattr_get(struct call *call, uint64_t ino, const char *name, GBytes **ret);
/* Names that begin "trusted." only with `trusted`. */
int xattr_list(struct call *call, const struct inode *inode, bool trusted, GString *list);
/* A NULL value removes it. */
int xattr_change(struct call *call, uint64_t ino, const char *name, const char *value, size_t bytes,
		 int flags);
