/* xattr: extended attributes, which stay in the index. ACLs are read here too, and set by setattr.h. */
#pragma once

#include "engine/call.h"

#include <glib.h>

int xattr_get(struct call *call, uint64_t ino, const char *name, GBytes **ret);
/* Names that begin "trusted." only with `trusted`. */
int xattr_list(struct call *call, uint64_t ino, bool trusted, GString *list);
/* A NULL value removes it. */
int xattr_change(struct call *call, uint64_t ino, const char *name, const char *value, size_t bytes,
		 int flags);
