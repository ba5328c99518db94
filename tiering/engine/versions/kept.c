#include "kept.h"

#include "base/crash.h"
#include "catalog.h"
#include "engine/core/health.h"
#include "engine/core/waiter.h"
#include "engine/core/work.h"
#include "engine/namespace/certainty.h"
#include "engine/namespace/restamp.h"
#include "engine/state/claim.h"
#include "version.h"
#include "version_pack.h"

#include <assert.h>
#include <xxhash.h>

/* Every kept object has this mtime, so one that anything else has written to shows. */
#define KEPT_MTIME_NS (946684800 * NS_PER_S)

struct kept_key kept_key(const char *key, const char *cold_version)
{
	struct kept_key kept;
	g_autofree char *text = g_strconcat(cold_version, "\n", key, NULL);
	XXH128_hash_t hash = XXH3_128bits(text, strlen(text));
	g_snprintf(kept.text, sizeof(kept.text), KEPT_FOLDER "%016" PRIx64 "%016" PRIx64,
		   (uint64_t)hash.high64, (uint64_t)hash.low64);
	return kept;
}

static int kept_look(struct engine *engine, const struct kept_key *kept, struct object *ret,
		     struct error *err)
{
	struct store_details details;
	return health_note_cold(engine,
				engine->store->ops->stat(engine->store, kept->text, ret, &details, err), err);
}

static bool kept_is_intact(const struct object *object, uint64_t size_bytes)
{
	return object->size_bytes == size_bytes && object->attributes.mtime_ns == KEPT_MTIME_NS;
}

int kept_stat(struct engine *engine, const struct kept_key *kept, uint64_t size_bytes, struct object *ret,
	      struct error *err)
{
	TRY(kept_look(engine, kept, ret, err));
	return kept_is_intact(ret, size_bytes) ? 0 : -ENOENT;
}

/* From `source`, or else from the object at `key`. */
static int kept_store_claimed(struct engine *engine, const struct kept_key *kept,
			      const struct store_source *source, const char *key, const struct object *object,
			      struct error *err)
{
	struct store *store = engine->store;
	assert(source || object);
	uint64_t size_bytes = source ? source->size_bytes : object->size_bytes;
	struct object there, stored;
	int r = kept_look(engine, kept, &there, err);
	if (r == 0 ? kept_is_intact(&there, size_bytes) : r != -ENOENT)
		return r;
	struct store_change change = {kept->text,
				      {S_IFREG | 0600, geteuid(), getegid(), KEPT_MTIME_NS},
				      kept_name(kept),
				      .expected = r == 0 ? &there : NULL};
	if (object && store->remote && object->attributes.mode & CERTAINTY_AS_ORIGINAL) {
		change.attributes = object->attributes;
		change.attributes.mtime_ns = KEPT_MTIME_NS;
	}
	change.contended = g_strcmp0(key, kept->text) == 0; /* Every node must see its new mtime. */
	/* Never a link: the original's inode may live on under another name, and be written there. */
	r = source ? store->ops->put(store, &change, source, &stored, err)
		   : store->ops->copy(store, &change, key, object, false, &stored, err);
	CRASH_POINT("kept.stored");
	if (health_note_cold(engine, r, err) != -ESTALE)
		return r;
	r = kept_stat(engine, kept, size_bytes, &there, err); /* Another node may have been quicker. */
	return r == -ENOENT ? error_set(err, -ESTALE, "%s was changed from outside", key ? key : kept->text)
			    : r;
}

static int kept_store(struct engine *engine, const struct kept_key *kept, const struct store_source *source,
		      const char *key, const struct object *object, struct error *err)
{
	TRY(claim_wait(engine, kept->text, RANK_KEPT_CLAIM));
	int r = kept_store_claimed(engine, kept, source, key, object, err);
	claim_end(engine, kept->text, RANK_KEPT_CLAIM);
	return r;
}

int kept_copy(struct engine *engine, const char *key, const struct object *object, struct error *err)
{
	struct kept_key kept = kept_key(key, object->version);
	return kept_store(engine, &kept, NULL, key, object, err);
}

int kept_put(struct engine *engine, const struct kept_key *kept, const struct store_source *source,
	     struct error *err)
{
	return kept_store(engine, kept, source, NULL, NULL, err);
}

int kept_adopt(struct engine *engine, const struct kept_key *copied, const struct kept_key *wanted,
	       struct error *err)
{
	struct object object;
	TRY(kept_look(engine, copied, &object, err));
	return kept_store(engine, wanted, NULL, copied->text, &object, err);
}

int kept_is_original(struct engine *engine, const char *key, const struct manifest_entry *entry,
		     const struct object *object, struct error *err)
{
	g_autofree char *stem = store_version_stem(engine->store, object->version);
	enum likeness likeness = store_compare(engine->store, entry->source, object->version);
	if (!S_ISREG(object->attributes.mode) || likeness == LIKENESS_NONE)
		return 0;
	if (likeness >= LIKENESS_PRESUMED)
		return 1;
	if (entry->summed)
		return restamp_has_checksum(engine, key, object, &entry->sum, err);
	return g_str_equal(stem, entry->source); /* A node of the first release knows no more than that. */
}

/* A failure, or 1 to end the search. */
typedef int kept_entry_fn(struct engine *engine, const char *key, const struct manifest_entry *entry,
			  const void *arg, struct error *err);

/* Visits the file at `key` in each version that has one and is not packed; and with NULL, each intent that
 * may come to. */
static int kept_search(struct engine *engine, const char *key, kept_entry_fn *visit, const void *arg,
		       struct error *err)
{
	g_autoptr(GArray) listed = catalog_listed(engine, key, NULL);
	for (unsigned i = 0; i < listed->len; i++) {
		AUTO_VERSION struct version *version = NULL;
		int r = catalog_load(engine, g_array_index(listed, struct listed, i).name, &version, err);
		if (r == -ENOENT)
			continue;
		TRY(r);
		if (version_is_packed(engine, version))
			continue;
		uint64_t number;
		struct manifest_entry entry;
		size_t bytes = strlen(version->header.dataset);
		r = version->manifest && strlen(key) > bytes
			    ? manifest_find(version->manifest, key + bytes + 1, &number, &entry)
			    : -ENOENT;
		if (r == -EIO)
			return catalog_manifest_error(engine, err);
		bool has_file = r == 0 && S_ISREG(entry.attributes.mode);
		if ((has_file || !version->manifest) &&
		    (r = visit(engine, key, has_file ? &entry : NULL, arg, err)))
			return r;
	}
	return 0;
}

static int kept_names_source(struct engine *engine, const char *key, const struct manifest_entry *entry,
			     const void *source, struct error *err)
{
	return !entry || g_str_equal(entry->source, source);
}

int kept_is_needed(struct engine *engine, const char *key, const char *cold_version, struct error *err)
{
	return kept_search(engine, key, kept_names_source, cold_version, err);
}

struct candidate {
	const char *source;
	const struct object *object;
};

static int kept_try_candidate(struct engine *engine, const char *key, const struct manifest_entry *entry,
			      const void *arg, struct error *err)
{
	const struct candidate *candidate = arg;
	return entry && g_str_equal(entry->source, candidate->source)
		       ? kept_is_original(engine, key, entry, candidate->object, err)
		       : 0;
}

int kept_is_original_of(struct engine *engine, const char *key, const char *cold_version,
			const struct object *object, struct error *err)
{
	return kept_search(engine, key, kept_try_candidate, &(struct candidate){cold_version, object}, err);
}

static bool kept_may_be_guess(const struct manifest_entry *entry)
{
	return entry->attributes.mtime_ns % NS_PER_MS == 0; /* A guess comes with a listing's time. */
}

bool kept_disproves(const struct manifest_entry *entry, const struct attributes *stored)
{
	bool open_to_all = (stored->mode & 0444) == 0444 && !acl_any(stored);
	/* A later chmod of the live file leaves the mtime alone. */
	return !stored->defaulted && !open_to_all && kept_may_be_guess(entry) &&
	       entry->attributes.mtime_ns != stored->mtime_ns &&
	       !attributes_grant_alike(&entry->attributes, stored);
}

struct doubt {
	struct object *object;
};

/* Whether a version may give the object attributes that it does not have. Learns those if need be. */
static int kept_find_guess(struct engine *engine, const char *key, const struct manifest_entry *entry,
			   const void *doubt, struct error *err)
{
	struct object found, *object = ((const struct doubt *)doubt)->object;
	if (entry && !(kept_may_be_guess(entry) && g_str_equal(entry->source, object->version)))
		return 0;
	if (object->guessed) {
		int r = health_note_cold(
			engine, engine->store->ops->stat(engine->store, key, &found, NULL, err), err);
		if (r < 0 || !S_ISREG(found.attributes.mode) || !g_str_equal(found.version, object->version))
			return r == -ENOENT ? 0 : r;
		*object = found;
	}
	return entry ? kept_disproves(entry, &object->attributes) : !object->attributes.defaulted;
}

struct keeping {
	const struct object *object;
	bool *any;
};

/* Versions may know one file by several cold versions, and each reader looks under the one that it has. */
static int kept_keep_for(struct engine *engine, const char *key, const struct manifest_entry *entry,
			 const void *arg, struct error *err)
{
	const struct keeping *keeping = arg;
	const struct object *object = keeping->object;
	int needed = entry ? kept_is_original(engine, key, entry, object, err) : 1;
	if (!needed && !entry->summed) /* A chmod that changed nothing must not cost a version its bytes. */
		needed = store_compare(engine->store, entry->source, object->version) == LIKENESS_REWRITTEN;
	if (needed <= 0)
		return needed;
	struct kept_key kept = kept_key(key, entry ? entry->source : object->version);
	*keeping->any |= !entry || g_str_equal(entry->source, object->version);
	return kept_store(engine, &kept, NULL, key, object, err);
}

int kept_secure(struct engine *engine, const char *key, const struct object *object, struct kept_check *ret,
		struct error *err)
{
	ret->safe = !S_ISREG(object->attributes.mode) || !strchr(key, '/') ||
		    g_str_has_prefix(key, STORE_PRIVATE);
	if (ret->safe)
		return 0;
	TRY(catalog_sync(engine, CATALOG_VIEW_NS / 2, err));
	ret->changes = catalog_changes(engine);
	/* The original is all that shows who may read such a version's file (I10). */
	struct object original = *object;
	int guessed = engine->store->remote
			      ? kept_search(engine, key, kept_find_guess, &(struct doubt){&original}, err)
			      : 0;
	TRY(guessed);
	if (guessed)
		original.attributes.mode |= CERTAINTY_AS_ORIGINAL;
	return kept_search(engine, key, kept_keep_for, &(struct keeping){&original, &ret->safe}, err);
}

static int kept_sync_work(struct engine *engine, const struct work *work, struct error *err)
{
	return catalog_sync(engine, CATALOG_VIEW_NS / 2, err);
}

bool kept_still_secure(struct engine *engine, const char *key, const struct kept_check *check)
{
	if (check->safe || g_str_has_prefix(key, STORE_PRIVATE))
		return true;
	if (!catalog_is_fresh(engine,
			      CATALOG_VIEW_NS)) { /* On another thread, as this one is inside the store. */
		struct blocking_waiter blocking;
		struct error err;
		blocking_waiter_init(&blocking);
		int r = work_await(engine,
				   &(struct work){.run = kept_sync_work, .pool = engine->listing_pool},
				   &blocking.waiter, WAIT_LISTING);
		if (!blocking_waiter_again(&blocking, &r, &err))
			return false;
	}
	uint64_t changes;
	g_autoptr(GArray) listed = catalog_listed(engine, key, &changes);
	return changes == check->changes || !listed->len;
}
