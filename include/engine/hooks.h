/* hooks: what the engine needs from the filesystem above it. */
#pragma once

#include "base/handover.h"

struct engine_hooks {
	/* Hands a copy to the kernel. Returns an id above 0, or 0 if the daemon must serve the file. */
	int (*attach)(void *arg, int fd);
	void (*detach)(void *arg, int backing_id);
	/* Whether attach() can give an id. NULL if it never can. */
	bool (*passes_through)(void *arg);
	/* The index has new stale records. May be called before they are committed. */
	void (*stale)(void *arg);
	/* The last two may be NULL. Whether a job may still hold an inode that has no handles. */
	bool (*remembers)(void *arg, uint64_t ino);
	/* Ends this process at once, for another to take its place. */
	void (*abandon)(void *arg, const char *why);
	/* May be NULL. engine_packs_wanted() may have changed. It is called with no lock, and returns once
	 * the kernel's mounts agree. */
	void (*packs_changed)(void *arg);
	void *arg;
	/* These outlive the process; or both are NULL. */
	struct handover *handover;
	struct further_handover *further_handover;
};
