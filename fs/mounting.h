/* mounting: the kernel's side of a mount, from mount(2) to its end. For the supervisor. */
#pragma once

#include "open_table.h"

#include <glib.h>
#include <sys/types.h>

struct mounting {
	const char *mountpoint;
	struct fuse_session *session; /* NULL unless it is mounted. */
	int device;
	dev_t filesystem;
	bool resends;
	GThread *unmounting; /* From mounting_detach() on. */
	atomic_bool unmounted;
};

/* Mounts, and saves the kernel's INIT request in `table`. */
int mounting_begin(struct mounting *mounting, const struct config *config, bool read_only,
		   struct open_table_memory *table, struct error *err);
/* Has umount(8) run our helper, if that is installed. Best effort. */
void mounting_register(const struct mounting *mounting);
/* Takes the mount out of the tree. Files that are open carry on while there is a worker. */
void mounting_detach(struct mounting *mounting);
/* Also fails every request, now and from now on. `abandoned` says that a worker still holds the device. */
void mounting_end(struct mounting *mounting, bool abandoned);
