/* describe: an inode's attributes, from the index or from a version's manifest. */
#pragma once

#include "engine/call.h"
#include "engine/description.h"
#include "manifest/manifest.h"

int describe_inode(struct call *call, uint64_t ino, struct description *ret);
/* The same, as `name` in `parent`. */
int describe_entry(struct call *call, uint64_t parent, const char *name, uint64_t ino,
		   struct description *ret);
void describe_version_entry(const struct call *call, uint64_t ino, const struct manifest_entry *entry,
			    struct description *ret);
