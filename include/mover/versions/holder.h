/* holder: a version's files as inodes, and the files of the index that hold their bytes.
 *
 * A version's inode is not in the index: its number is the version's slot and the entry's place in the
 * manifest. Its bytes are those of a holder. That is the live file at the same path, for as long as it is
 * unchanged, so the two share a copy and heat. Otherwise it is a stand-in: a file in no directory, which is
 * never written.
 */
#pragma once

#include "mover/placement/orders.h"
#include "mover/reading/open.h"
#include "mover/versions/catalog.h"

#define FROZEN_BIT (UINT64_C(1) << (CATALOG_SLOT_BITS + MANIFEST_ENTRY_BITS))
/* No inode has this number. Its entries are the stand-ins, each named after its kept object. */
#define STAND_INS_PARENT 2

static inline bool ino_is_frozen(uint64_t ino)
{
	return ino >> (CATALOG_SLOT_BITS + MANIFEST_ENTRY_BITS) == 1;
}

static inline uint64_t frozen_ino(const struct version *version, uint64_t number)
{
	return FROZEN_BIT | version->slot << MANIFEST_ENTRY_BITS | number;
}

/* -ESTALE if its version has been deleted. */
int frozen_get(struct tiers *tiers, uint64_t ino, struct version **ret_version, struct manifest_entry *ret);
int frozen_find(struct tiers *tiers, uint64_t parent, const char *name, uint64_t *ret_ino);
/* The root of the version that a name like "imagenet@v2" stands for in a live directory; or -ENOENT, PARKED,
 * or -EINVAL for a name of no such form. */
int frozen_find_root(struct tiers *tiers, const struct inode *directory, const char *name,
		     struct waiter *waiter, uint64_t *ret_ino);
/* Is asked about each file in turn, by its number in the manifest. */
struct frozen_choice {
	bool (*takes)(void *arg, uint64_t number);
	void *arg;
};
/* As walk_files() does, with the holders of the files at or below `ino`: all, if `choice` is NULL. */
int frozen_walk(struct tiers *tiers, uint64_t ino, const struct frozen_choice *choice, walk_fn *visit,
		void *arg, struct progress *progress, struct error *err);

enum holder_choice {
	HOLDER_EXISTING, /* -ENOENT if there is none. */
	HOLDER_ANY,
	HOLDER_STAND_IN,
};
int holder_find(struct tiers *tiers, const struct version *version, const struct manifest_entry *entry,
		enum holder_choice choice, struct content *ret, struct error *err);
/* The key and cold version that a content's bytes go by in manifests. False if it is of no version. */
bool holder_origin(struct tiers *tiers, const struct content *content, char **ret_key,
		   char **ret_cold_version);
/* For a content whose cold object is changed or gone. Returns 0 unless it is a stand-in's, and then 1 if its
 * bytes were found elsewhere, or a failure that names the file. */
int holder_relocate(struct tiers *tiers, const struct content *content, struct error *err);
/* Drops the stand-ins that no version needs, in the background. */
void holders_tidy_soon(struct tiers *tiers);

/* ---- borrow.c: open.h for a version's files ---- */

GHashTable *borrowers_new(void);
int borrow_open(struct tiers *tiers, uint64_t ino, struct opening opening, struct waiter *waiter,
		struct error *err);
int borrow_resume(struct tiers *tiers, uint64_t ino, int backing_id);
void borrow_close(struct tiers *tiers, uint64_t ino);
int borrow_read(struct tiers *tiers, uint64_t ino, uint64_t offset_bytes, size_t bytes, struct waiter *waiter,
		void (*deliver)(void *arg, const void *data, size_t bytes), void *arg, struct error *err);
