/* catalog: this node's view of the versions in the cold tier, and its local copies of their manifests.
 *
 * A version is one object, which first holds an intent and then the manifest. No node replaces or removes a
 * cold file on a view older than CATALOG_VIEW_NS, so once an intent is that old, every node knows of it.
 *
 * Locking    Calls with an `err` may wait for the cold tier, and are not for FUSE threads (I6).
 */
#pragma once

#include "base/clock.h"
#include "engine/core/engine.h"
#include "version.h"

#define CATALOG_FOLDER STORE_PRIVATE "catalog/"
#define CATALOG_LOCAL "catalog" /* In the index directory. */
#define CATALOG_VIEW_NS NS_PER_S
#define CATALOG_SLOT_BITS 33

int catalog_open(struct engine *engine, struct error *err);
void catalog_free(struct catalog *catalog);

/* With "" for `name`, what the names of all the dataset's versions begin with. */
struct listed catalog_name(const char *dataset, size_t dataset_bytes, const char *name);
/* That name has only a hash of the dataset, which a user can match with a path of their own (I10). */
bool catalog_is_of(const struct version *version, const char *dataset);
bool catalog_is_fresh(struct engine *engine, int64_t age_ns);
/* Lists the catalog, unless the view is younger than `age_ns`. */
int catalog_sync(struct engine *engine, int64_t age_ns, struct error *err);
/* The listed versions of each tree that `key` lies in, or with NULL all, by name. The caller frees it. */
GArray *catalog_listed(struct engine *engine, const char *key, uint64_t *ret_changes);
/* A count that rises whenever the view's versions change. */
uint64_t catalog_changes(struct engine *engine);
/* For a sweep, before each removal: OUTDATED unless a fresh view still has that count. */
int catalog_check_unchanged(struct engine *engine, uint64_t changes, struct error *err);
/* Whether the view has the record of that pack. `ret` may be NULL. */
bool catalog_lists_pack(struct engine *engine, const char *pack_name, struct object *ret);
/* -ENOENT unless the view lists it. */
int catalog_load(struct engine *engine, const char *listed_name, struct version **ret, struct error *err);
/* The same, with its pack, and on a new view if the cold tier answers. An intent is INCOMPLETE. */
int catalog_get(struct engine *engine, const char *dataset, const char *name, struct version **ret,
		struct error *err);
int catalog_read_version_header(struct engine *engine, const struct listed *listed,
				struct version_header *ret, struct error *err);
/* These three give references to what is loaded already; the first two, NULL if it is not. */
struct version *catalog_find(struct engine *engine, const char *listed_name);
struct version *catalog_find_slot(struct engine *engine, uint64_t slot);
GPtrArray *catalog_loaded(struct engine *engine);

/* A version with this header and an empty manifest, to fill and publish. */
int catalog_begin(struct engine *engine, const struct version_header *header, struct version **ret,
		  struct error *err);
/* Adds it to those that are loaded. */
int catalog_shelve(struct engine *engine, struct version *version, struct error *err);
/* This node has changed that object, or with NULL removed it. Needs `syncing`. */
void catalog_note(struct engine *engine, const char *listed_name, const struct object *object);

/* For moving the cold tier, which leaves the view alone. The first reads a listed object. The second loads a
 * manifest in place of the same version's earlier one, and takes over the requests. */
int catalog_download(struct engine *engine, const struct listed *listed, struct version_header *ret,
		     struct manifest *manifest, struct error *err);
int catalog_supersede(struct engine *engine, struct version *version, struct error *err);

/* The local directory of its manifests. */
const char *catalog_path(struct engine *engine);
/* Says that one of those cannot be read, and returns -EIO. */
int catalog_manifest_error(struct engine *engine, struct error *err);
void catalog_note_used(struct engine *engine, struct version *version);
