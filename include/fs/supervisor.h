/* supervisor: the process that outlives workers. It holds the FUSE connection and the open table, starts
 * a worker, and starts another when that one dies or hangs.
 *
 * SIGTERM and SIGINT unmount, and have the worker write back. SIGQUIT skips that. SIGUSR1 replaces the
 * worker. It exits after the worker, once the mount is gone. The mount's source in /proc/self/mountinfo is
 * "tierfs:PID", with the supervisor's pid, and its type is "fuse.tierfs".
 */
#pragma once

#include "base/config.h"

#include <errno.h>

/* umount(8) runs the program by this name, so that it waits for write-back. */
#define UMOUNT_HELPER "umount.fuse.tierfs"

/* The mount has ended in good order, but left changes that the cold tier lacks. */
#define SUPERVISOR_UNFLUSHED (-EALREADY)

/* Mounts at `mountpoint`, which is absolute and free of symlinks. In the foreground it returns when the
 * mount has ended, having told systemd when it was ready; otherwise as soon as the mount answers, leaving a
 * daemon behind. */
int supervisor_mount(const struct config *config, const char *mountpoint, bool foreground, struct error *err);
