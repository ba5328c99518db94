/* image: the kernel's mount of a pack's image on its version, over a loop device that ends with that mount.
 */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <limits.h>
#include <stdint.h>
#include <sys/types.h>

struct image_mount {
	uint64_t slot;
	char path[PATH_MAX];
};

/* Of struct image_mount: those inside the tierfs at `mountpoint`. NULL if that is not this supervisor's. It
 * sends no request to the mount. */
GArray *image_list(const char *mountpoint, pid_t supervisor);
/* With umount2()'s flags. */
int image_unmount(const char *path, int flags);

/* The hidden `tierfs image` command, with the arguments after that word:
 *
 *     mount MOUNTPOINT IMAGE PATH INODE acls|plain     IMAGE and PATH are relative to the mount point
 *     detach PATH
 *
 * It prints the reason for a failure. These send requests to the mount, so a worker leaves them to another
 * process: killed while one of its own threads waited for an answer, it could never exit. */
int image_main(char **arguments);
