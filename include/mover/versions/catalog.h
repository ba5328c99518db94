/* catalog: this node's view of the versions in the cold tier, and its local copies of their manifests.
 *
 * A version is one object, which first holds an intent and then the manifest. No node replaces or removes a
 * cold file on a view older than CATALOG_VIEW_NS, so once an intent is that old, every node knows of it.
 *
 * Ownership  A version is counted; its title and manifest never change.
 * Locking    Calls with an `err` may wait for the cold tier, and are not for FUSE threads (I6).
 */
#pragma once

#include "catalog/title.h"
#include "mover/jobs.h"

#define CATALOG_FOLDER STORE_PRIVATE "catalog/"
#define CATALOG_LOCAL "catalog" /* In the index directory. */
#define CATALOG_VIEW_NS NS_PER_S
#define CATALOG_SLOT_BITS 34

struct listed {
	char name[16 + 1 + TITLE_NAME_BYTES]; /* A hash of the dataset, '@', and the version's name. */
	struct object object;
};

struct version {
	struct listed listed;
	struct title title;
	struct manifest *manifest; /* NULL for an intent. */
	uint64_t slot;             /* In the numbers of its inodes. */
	/* Under the catalog's lock. */
	int64_t used_s, saved_used_s;
	json_t *requests;                  /* When each ends, by its id. */
	uint64_t held_entries, held_bytes; /* How much of it they keep on flash. */
	GBytes *shards; /* If they are only for some files, a bit for each entry; otherwise NULL. */
};

struct catalog {
	char *path;
	struct pool *pool; /* Stages requests that nobody waits for. Its tasks wait for the move pool. */
	pthread_mutex_t syncing; /* Held across listing the catalog or changing it. */
	pthread_mutex_t loading; /* Held across loading a manifest. Taken after `syncing`. */
	pthread_mutex_t requesting, saving, tidying;

	pthread_mutex_t lock;
	GHashTable *listed; /* By name. */
	GPtrArray *loaded;
	int64_t view_ns;  /* When the listing began; 0 if there has been none. */
	uint64_t changes; /* Rises whenever `listed` changes. */
	atomic_int_fast64_t requested_until_s;
	GHashTable *borrowers; /* Of borrow.c. */

	GList *freezes; /* Of freeze.c, under the transaction. */
};

int catalog_open(struct tiers *tiers, struct error *err);
void catalog_free(struct catalog *catalog);

struct version *version_ref(struct version *version);
void version_unref(struct version *version);
static inline void version_unref_scoped(struct version *const *version)
{
	if (*version)
		version_unref(*version);
}
#define AUTO_VERSION AUTO(version_unref_scoped)

/* With "" for `name`, what the names of all the dataset's versions begin with. */
struct listed catalog_name(const char *dataset, size_t dataset_bytes, const char *name);
bool catalog_is_fresh(struct tiers *tiers, int64_t age_ns);
/* Lists the catalog, unless the view is younger than `age_ns`. */
int catalog_sync(struct tiers *tiers, int64_t age_ns, struct error *err);
/* The listed versions of each tree that `key` lies in, or with NULL all, by name. The caller frees it. */
GArray *catalog_listed(struct tiers *tiers, const char *key, uint64_t *ret_changes);
/* -ENOENT unless the view lists it. */
int catalog_load(struct tiers *tiers, const char *listed_name, struct version **ret, struct error *err);
/* The same, on a new view if the cold tier answers. An intent is -EAGAIN. */
int catalog_get(struct tiers *tiers, const char *dataset, const char *name, struct version **ret,
		struct error *err);
int catalog_read_title(struct tiers *tiers, const struct listed *listed, struct title *ret,
		       struct error *err);
/* These three give references to what is loaded already; the first two, NULL if it is not. */
struct version *catalog_find(struct tiers *tiers, const char *listed_name);
struct version *catalog_find_slot(struct tiers *tiers, uint64_t slot);
GPtrArray *catalog_loaded(struct tiers *tiers);

/* A version with this title and an empty manifest, to fill and publish. */
int catalog_begin(struct tiers *tiers, const struct title *title, struct version **ret, struct error *err);
/* Stores its intent, in place of any other; or once title.complete is set, its manifest in place of that. */
int catalog_publish(struct tiers *tiers, struct version *version, struct error *err);
/* Removes its object, if that is still the one listed. */
int catalog_withdraw(struct tiers *tiers, const struct listed *listed, struct error *err);

/* ---- shelf.c: what lasts from one mount to the next ---- */

#define SHELF_FORMAT 1
/* The caller frees it. */
char *shelf_stem(const struct catalog *catalog, uint64_t slot);
struct version *shelf_new_version(void);
int shelf_load_all(struct catalog *catalog, struct error *err);
/* Needs no lock. Does nothing for a version that is no longer loaded. */
int shelf_save(struct catalog *catalog, struct version *version, struct error *err);
void shelf_remove(struct catalog *catalog, uint64_t slot);
