/* sharing: consistency.h, by inode and name. Where `name` is NULL, the inode itself is meant. On a mount with
 * no shared paths, each costs one atomic load.
 */
#pragma once

#include "engine/call.h"
#include "engine/change.h"
#include "engine/description.h"

bool sharing_concerns(struct call *call, uint64_t ino);
bool sharing_concerns_name(struct call *call, uint64_t parent, const char *name);
int sharing_check(struct call *call, uint64_t parent, const char *name);
int sharing_relist(struct call *call, uint64_t ino, const char *name, bool deep, enum wait_reason step);
int sharing_publish(struct call *call, uint64_t ino, const char *name, bool is_directory,
		    enum wait_reason step);
int sharing_publish_rename(struct call *call, const struct renaming *renaming);
void sharing_limit_validity(struct call *call, uint64_t parent, const char *name,
			    struct description *description);
/* A handle is being closed. -ENOSYS has the kernel report no more closes on this mount. */
int sharing_close(struct call *call, uint64_t ino, bool write);
