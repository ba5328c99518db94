/* disks: whether the filesystems that /etc/fstab puts under a mount's directories are there yet. */
#pragma once

#include "base/config.h"

/* Refuses to start a tier or an index afresh on the disk beneath, which would hide unflushed files. */
int disks_check_mounted(const char *role, const char *path, struct error *err);

/* Where the disk that has `path`, or would have it, is mounted. NULL for the root disk. The caller frees it.
 */
char *disks_mount_point(const char *path);

/* Whether a negative errno says that the disk, and not the request, is at fault. */
bool disks_error_is_sickness(int code);
