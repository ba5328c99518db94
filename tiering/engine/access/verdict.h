/* verdict: keeping the kernel's verdict on a call from resting on attributes that were wrong (I10).
 *
 * The kernel checks access before it calls, with what it was last told. If that has been corrected since, and
 * the caller may well be denied now, these give -ESTALE. The kernel then looks the path up and decides again.
 */
#pragma once

#include "engine/call.h"

/* After a name was found. If that took a request, the kernel may have been let into the directory during an
 * outage; the open that follows must find its attributes corrected. May return PARKED. */
int verdict_on_lookup(struct call *call, uint64_t parent);

/* Before the attributes, ACLs or size of a live inode are changed. May return PARKED. */
int verdict_on_change(struct call *call, uint64_t ino, bool needs_owner);

/* Before a file is opened with these flags of open(2). May return PARKED. Returns 1 if that is not final, as
 * the open may bring its attributes; verdict_after_open() must then follow. */
int verdict_on_open(struct call *call, uint64_t ino, int flags);
/* May return PARKED too. The kernel cannot know better about a version's file, so that gives -EACCES. */
int verdict_after_open(struct call *call, uint64_t ino, int flags);
