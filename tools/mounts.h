/* mounts: finds a tierfs mount and its supervisor through /proc, which works when the mount does not. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

struct mount_entry {
	char path[PATH_MAX];
	dev_t device;
	pid_t supervisor; /* As its own pid namespace knows it. */
};

/* Whether the topmost mount at `path`, which is absolute and free of symlinks, is a tierfs. */
bool mounts_find_path(const char *path, struct mount_entry *ret);
/* Finds a tierfs mount of `device` among those that a process ("self", or a pid) sees. */
bool mounts_find_device(const char *process, dev_t device, struct mount_entry *ret);
/* Returns a pidfd for the supervisor, or -ESRCH if its pid names no process that holds this mount's
 * connection. Older kernels do not tell connections apart; for them, `alive` says that the mount answers. */
int mounts_open_supervisor(const struct mount_entry *mount, bool alive);
/* Whether the process behind a pidfd ends within this time. */
bool mounts_supervisor_ends(int pidfd, int wait_ms);
