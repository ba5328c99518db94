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

/* TREE@NAME with VERSION_ALIAS_SUFFIX is the same version under other inode numbers, which have this bit.
 * FUSE serves that even while the kernel has mounted the pack on TREE@NAME, so commands name its files there.
 */
#define VERSION_ALIAS_BIT (VERSION_INO_BIT >> 1)
/* No entry has this number. It stands for the pack's whole image. */
#define VERSION_IMAGE_NUMBER ((UINT64_C(1) << MANIFEST_ENTRY_BITS) - 1)

static_assert(VERSION_ALIAS_BIT == UINT64_C(1) << (CATALOG_SLOT_BITS + MANIFEST_ENTRY_BITS) &&
		      VERSION_IMAGE_NUMBER >= MANIFEST_ENTRIES_MAX,
	      "the slot and entry fit");

static inline uint64_t version_ino(const struct version *version, uint64_t number)
{
	return VERSION_INO_BIT | version->slot << MANIFEST_ENTRY_BITS | number;
}

static inline uint64_t version_ino_number(uint64_t ino)
{
	return ino % (UINT64_C(1) << MANIFEST_ENTRY_BITS);
}

/* Of another entry, under the same name of the same version. */
static inline uint64_t version_ino_beside(uint64_t ino, uint64_t number)
{
	return ino - version_ino_number(ino) + number;
}

/* Is asked about each file in turn, by its number in the manifest. */
struct version_inode_choice {
	bool (*takes)(void *arg, uint64_t number);
	void *arg;
};

/* The entry that an inode of this version stands for. */
int version_inode_entry(const struct version *version, uint64_t ino, struct manifest_entry *ret);
/* -ESTALE if its version has been deleted. */
int version_inode_get(struct engine *engine, uint64_t ino, struct version **ret_version,
		      struct manifest_entry *ret);

/* Of any inode, a live one too. */
int version_inode_attributes(struct engine *engine, uint64_t ino, struct attributes *ret);

int version_inode_find(struct engine *engine, uint64_t parent, const char *name, uint64_t *ret_ino);

/* The root of the version that a name like "imagenet@v2" stands for in a live directory; or -ENOENT, PARKED,
 * or -EINVAL for a name of no such form. It also finds a pack's image (engine/wanted_pack.h). */
int version_inode_find_root(struct engine *engine, const struct inode *directory, const char *name,
			    struct waiter *waiter, uint64_t *ret_ino);

/* Whether that has found a version by this name before, so that the cold tier need not be asked for a real
 * file of the name at every step of every path. */
bool version_inode_root_is_known(struct engine *engine, const struct inode *directory, const char *name);

/* As walk_files() does, with the sources of the files at or below `ino`: all, if `choice` is NULL. In a
 * packed version that is the image, once, whatever the choice. */
int version_inode_walk(struct engine *engine, uint64_t ino, const struct version_inode_choice *choice,
		       walk_fn *visit, void *arg, struct progress *progress, struct error *err);
