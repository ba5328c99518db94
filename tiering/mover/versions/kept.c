#include "mover/versions/kept.h"

#include "base/crash.h"
#include "mover/health.h"

#include <xxhash.h>

/* Every kept object has this mtime, so one that anything else has written to shows. */
#define KEPT_MTIME_NS (946684800 * NS_PER_S)
#define CLAIM_POLL_US 10000

struct kept_key kept_key(const char *key, const char *cold_version)
{
	struct kept_key kept;
	g_autofree char *text = g_strconcat(cold_version, "\n", key, NULL);
	XXH128_hash_t hash = XXH3_128bits(text, strlen(text));
	g_snprintf(kept.text, sizeof(kept.text), KEPT_FOLDER "%016" PRIx64 "%016" PRIx64,
		   (uint64_t)hash.high64, (uint64_t)hash.low64);
	return kept;
}

static int kept_look(struct tiers *tiers, const struct kept_key *kept, struct object *ret, struct error *err)
{
	struct store_details details;
	return health_note_cold(tiers, tiers->store->ops->stat(tiers->store, kept->text, ret, &details, err),
				err);
}

static bool kept_is_intact(const struct object *object, uint64_t size_bytes)
{
	return object->size_bytes == size_bytes && object->attributes.mtime_ns == KEPT_MTIME_NS;
}

int kept_stat(struct tiers *tiers, const struct kept_key *kept, uint64_t size_bytes, struct object *ret,
	      struct error *err)
{
	TRY(kept_look(tiers, kept, ret, err));
	return kept_is_intact(ret, size_bytes) ? 0 : -ENOENT;
}

/* From `source`, or else from the object at `key`. */
static int kept_store_claimed(struct tiers *tiers, const struct kept_key *kept,
			      const struct store_source *source, const char *key, const struct object *object,
			      struct error *err)
{
	struct store *store = tiers->store;
	uint64_t size_bytes = source ? source->size_bytes : object->size_bytes;
	struct object there, stored;
	int r = kept_look(tiers, kept, &there, err);
	if (r == 0 ? kept_is_intact(&there, size_bytes) : r != -ENOENT)
		return r;
	struct store_change change = {kept->text,
				      {S_IFREG | 0600, geteuid(), getegid(), KEPT_MTIME_NS},
				      kept_name(kept),
				      .expected = r == 0 ? &there : NULL};
	/* Never a link: the original's inode may live on under another name, and be written there. */
	r = source ? store->ops->put(store, &change, source, &stored, err)
		   : store->ops->copy(store, &change, key, object, false, &stored, err);
	CRASH_POINT("kept.stored");
	if (health_note_cold(tiers, r, err) != -ESTALE)
		return r;
	r = kept_stat(tiers, kept, size_bytes, &there, err); /* Another node may have been quicker. */
	return r == -ENOENT ? error_set(err, -ESTALE, "%s was changed from outside", key ? key : kept->text)
			    : r;
}

static int kept_store(struct tiers *tiers, const struct kept_key *kept, const struct store_source *source,
		      const char *key, const struct object *object, struct error *err)
{
	while (!writeback_claim(tiers, kept->text))
		g_usleep(CLAIM_POLL_US);
	int r = kept_store_claimed(tiers, kept, source, key, object, err);
	writeback_unclaim(tiers, kept->text);
	return r;
}

int kept_copy(struct tiers *tiers, const char *key, const struct object *object, struct error *err)
{
	struct kept_key kept = kept_key(key, object->version);
	return kept_store(tiers, &kept, NULL, key, object, err);
}

int kept_put(struct tiers *tiers, const struct kept_key *kept, const struct store_source *source,
	     struct error *err)
{
	return kept_store(tiers, kept, source, NULL, NULL, err);
}

int kept_is_needed(struct tiers *tiers, const char *key, const char *cold_version, struct error *err)
{
	g_autoptr(GArray) listed = catalog_listed(tiers, key, NULL);
	for (unsigned i = 0; i < listed->len; i++) {
		AUTO_VERSION struct version *version = NULL;
		int r = catalog_load(tiers, g_array_index(listed, struct listed, i).name, &version, err);
		if (r == -ENOENT)
			continue;
		TRY(r);
		if (!version->manifest)
			return 1;
		uint64_t number;
		struct manifest_entry entry;
		size_t bytes = strlen(version->title.dataset);
		r = strlen(key) > bytes ? manifest_find(version->manifest, key + bytes + 1, &number, &entry)
					: -ENOENT;
		if (r == -EIO)
			return error_sys(err, r, "cannot read a manifest in %s", tiers->catalog->path);
		if (r == 0 && S_ISREG(entry.attributes.mode) && g_str_equal(entry.source, cold_version))
			return 1;
	}
	return 0;
}

int kept_secure(struct tiers *tiers, const char *key, const struct object *object, struct kept_check *ret,
		struct error *err)
{
	ret->safe = !S_ISREG(object->attributes.mode) || !strchr(key, '/') ||
		    g_str_has_prefix(key, STORE_PRIVATE);
	if (ret->safe)
		return 0;
	TRY(catalog_sync(tiers, CATALOG_VIEW_NS / 2, err));
	g_array_unref(catalog_listed(tiers, key, &ret->changes));
	int needed = kept_is_needed(tiers, key, object->version, err);
	if (needed <= 0)
		return needed;
	TRY(kept_copy(tiers, key, object, err));
	ret->safe = true;
	return 0;
}

static int kept_sync_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	return catalog_sync(tiers, CATALOG_VIEW_NS / 2, err);
}

bool kept_still_secure(struct tiers *tiers, const char *key, const struct kept_check *check)
{
	if (check->safe || g_str_has_prefix(key, STORE_PRIVATE))
		return true;
	if (!catalog_is_fresh(tiers,
			      CATALOG_VIEW_NS)) { /* On another thread, as this one is inside the store. */
		struct sleeper sleeper;
		struct error err;
		sleeper_init(&sleeper);
		int r = job_await(tiers, &(struct job){.run = kept_sync_job, .pool = tiers->cold_pool},
				  &sleeper.waiter, WAIT_LISTING);
		if (!sleeper_again(&sleeper, &r, &err))
			return false;
	}
	uint64_t changes;
	g_autoptr(GArray) listed = catalog_listed(tiers, key, &changes);
	return changes == check->changes || !listed->len;
}
