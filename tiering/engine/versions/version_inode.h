/* version_inode: a version's files as inodes. They are not in the index: an inode's number is the version's
 * slot and the entry's place in the manifest.
 */
#pragma once

#include "catalog.h"
#include "engine/call.h"
#include "engine/description.h"
#include "engine/progress.h"

#include <assert.h>

typedef int walk_fn(void *arg, const struct inode *inode, const struct content *content);

static_assert(VERSION_INO_BIT == UINT64_C(1) << (CATALOG_SLOT_BITS + MANIFEST_ENTRY_BITS),
	      "the slot and entry fit");

static inline uint64_t version_ino(const struct version *version, uint64_t number)
{
	return VERSION_INO_BIT | version->slot << MANIFEST_ENTRY_BITS | number;
}
/* Is asked about each file in turn, by its number in the manifest. */
struct version_inode_choice {
	bool (*takes)(void *arg, uint64_t number);
	void *arg;
};

/* -ESTALE if its version has been deleted. */
int version_inode_get(struct engine *engine, uint64_t ino, struct version **ret_version,
		      struct manifest_entry *ret);

/* Of any inode, a live one too. */
int version_inode_attributes(struct engine *engine, uint64_t ino, struct attributes *ret);

int version_inode_find(struct engine *engine, uint64_t parent, const char *name, uint64_t *ret_ino);

/* The root of the version that a name like "imagenet@v2" stands for in a live directory; or -ENOENT, PARKED,
 * or -EINVAL for a name of no such form. */
int version_inode_find_root(struct engine *engine, const struct inode *directory, const char *name,
			    struct waiter *waiter, uint64_t *ret_ino);

/* As walk_files() does, with the sources of the files at or below `ino`: all, if `choice` is NULL. */
int version_inode_walk(struct engine *engine, uint64_t ino, const struct version_inode_choice *choice,
		       walk_fn *visit, void *arg, struct progress *progress, struct error *err);
