/* passthrough: the reasons that it can be off, as `tierfs status` gives them, and the fix for each. */
#pragma once

#include <string.h>

#define PASSTHROUGH_UNWANTED "turned off by no_passthrough"
#define PASSTHROUGH_ABSENT "the kernel lacks it; it needs Linux 6.9 with CONFIG_FUSE_PASSTHROUGH"
#define PASSTHROUGH_FORBIDDEN "it needs CAP_SYS_ADMIN; mount as root"
#define PASSTHROUGH_REFUSED "the kernel refuses files on the hot tier's filesystem"
#define PASSTHROUGH_NO_LEASES "the hot tier's filesystem has no file leases"

static inline const char *passthrough_fix(const char *reason)
{
	if (!strcmp(reason, PASSTHROUGH_UNWANTED))
		return "mount without -o no_passthrough, and without passthrough = false in [mount]";
	if (!strcmp(reason, PASSTHROUGH_ABSENT))
		return "boot a kernel that has it";
	if (!strcmp(reason, PASSTHROUGH_FORBIDDEN))
		return "mount as root, and not in a user namespace";
	return "put the hot tier on ext4 or XFS, and set the sysctl fs.leases-enable to 1";
}
