/* rights: what modes and ACLs allow a user on whose behalf the engine acts. With NULL for the user,
 * everything. */
#pragma once

#include "engine/caller.h"
#include "index/index.h"

/* False too if their groups are not all known, and this is not among those that are. */
bool rights_in_group(const struct caller *user, uint32_t gid);
/* `wanted` is made of S_IROTH, S_IWOTH and S_IXOTH. */
bool rights_allow(const struct caller *user, const struct attributes *attributes, uint32_t wanted);
/* Whether they may read a file, or both list and enter a directory. */
bool rights_may_read(const struct caller *user, const struct attributes *attributes);
bool rights_owns(const struct caller *user, uint32_t uid);

/* Finds `key`, of whose name they already know the first `known_bytes`, as they could by listing. -EACCES if
 * they could not; -ENOENT if its last name is missing, and -ENOTDIR if an earlier one is. */
int rights_find(struct index *index, const struct caller *user, const char *key, size_t known_bytes,
		struct inode *ret);
/* Whether they could find that name from the mount's root. */
bool rights_may_see(struct index *index, const struct caller *user, const char *key);
/* For a message: `key`, or words that give nothing away. `key` may be NULL. */
const char *rights_name(struct index *index, const struct caller *user, const char *key);
