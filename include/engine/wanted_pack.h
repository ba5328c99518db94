/* wanted_pack: a packed version that the kernel should serve. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* With a version's slot after it, this names its image in the mount's root. It is not listed. */
#define PACK_IMAGE_PREFIX ".tierfs-image-"

struct wanted_pack {
	uint64_t slot; /* The same in every worker. */
	uint64_t root_ino, image_ino;
	bool has_acls; /* A kernel that would not enforce them must not serve it (I10). */
	char image_name[sizeof(PACK_IMAGE_PREFIX) + 20];
	char path[8192]; /* TREE@NAME, from the mount's root. */
};
