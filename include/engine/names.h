/* names: directories, attributes and extended attributes, of live files and of versions alike.
 *
 * The caller has checked permissions, and holds the lock of each directory that a call changes. Only a
 * listing or a refresh can change one meanwhile. An inode that is gone gives -ESTALE, and changing a
 * version's -EROFS.
 */
#pragma once

#include "base/object.h"
#include "engine/call.h"
#include "engine/change.h"
#include "engine/description.h"

#include <glib.h>
#include <sys/statvfs.h>

int engine_lookup(struct call *call, uint64_t parent, const char *name, struct description *ret);
int engine_describe(struct call *call, uint64_t ino, struct description *ret);
int engine_read_link(struct call *call, uint64_t ino, char ret[KEY_BYTES]);
/* The kernel has forgotten the inode. */
void engine_forget(struct engine *engine, uint64_t ino);
/* Used is what the namespace holds, and free is what the cold tier could still take. */
void engine_measure(struct engine *engine, struct statvfs *ret);

int engine_open_directory(struct call *call, uint64_t ino, enum validity *ret_listing);
/* Fills `page` with the entries after the cookie `after`. A stream needs no other state. */
int engine_list(struct call *call, uint64_t ino, uint64_t after, struct listing_page *page);
/* Makes every change to names and attributes so far durable. */
int engine_sync_names(struct call *call);

/* With `opens`, a handle follows, and other nodes learn of the file when that is closed. */
int engine_create(struct call *call, const struct creation *creation, bool opens, struct description *ret);
int engine_link(struct call *call, uint64_t ino, uint64_t parent, const char *name, struct description *ret);
int engine_remove(struct call *call, uint64_t parent, const char *name, bool directory);
int engine_rename(struct call *call, const struct renaming *renaming);

/* `set` says which fields of `wanted` count. Doing one of these two twice is harmless. */
int engine_set_attributes(struct call *call, uint64_t ino, const struct stat *wanted, unsigned set,
			  struct description *ret);
/* SET_UNPRIVILEGED, for a caller that does not expect the mode to change. */
int engine_drop_privileges(struct call *call, uint64_t ino);

int engine_get_xattr(struct call *call, uint64_t ino, const char *name, GBytes **ret);
/* Appends each name and a NUL. */
int engine_list_xattrs(struct call *call, uint64_t ino, GString *list);
/* With setxattr(2)'s flags. A NULL value removes it. */
int engine_set_xattr(struct call *call, uint64_t ino, const char *name, const char *value, size_t bytes,
		     int flags);
