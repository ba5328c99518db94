/* In memory, an object is the first half of its name. */
#include "kept_sweep.h"

#include "catalog.h"
#include "engine/core/result.h"
#include "kept.h"
#include "version.h"
#include "version_pack.h"

#define HALF_DIGITS 16
#define BATCH 128
#define NEEDED UINT64_C(1)

struct kept_sweep {
	struct engine *engine;
	GArray *found; /* Sorted; the lowest bit of each is NEEDED. */
	const char *dataset;
	uint64_t changes;
	struct progress *progress;
	struct error *err;
};

static uint64_t kept_sweep_half(const char *name)
{
	g_autofree char *half = g_strndup(name, HALF_DIGITS);
	return g_ascii_strtoull(half, NULL, 16) & ~NEEDED;
}

static int kept_sweep_compare(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left & ~NEEDED, b = *(const uint64_t *)right & ~NEEDED;
	return (a > b) - (a < b);
}

static uint64_t *kept_sweep_find(struct kept_sweep *sweep, const char *name)
{
	uint64_t half = kept_sweep_half(name);
	return sweep->found->len ? bsearch(&half, sweep->found->data, sweep->found->len, sizeof(half),
					   kept_sweep_compare)
				 : NULL;
}

static bool kept_sweep_is_ours(const struct store_entry *entry)
{
	return S_ISREG(entry->object.attributes.mode) && strlen(entry->name) == 2 * (size_t)HALF_DIGITS &&
	       strspn(entry->name, "0123456789abcdef") == 2 * (size_t)HALF_DIGITS;
}

static int kept_sweep_go_on(struct kept_sweep *sweep)
{
	return sweep->engine->stopping || !sweep->progress->report(sweep->progress) ? -ECANCELED : 0;
}

static int kept_sweep_note_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct kept_sweep *sweep = arg;
	for (const struct store_entry *entry = entries; entry < entries + count; entry++) {
		uint64_t half = kept_sweep_half(entry->name);
		if (kept_sweep_is_ours(entry))
			g_array_append_val(sweep->found, half);
	}
	return kept_sweep_go_on(sweep);
}

static int kept_sweep_mark(void *arg, const struct manifest_entry *none, const struct manifest_entry *entry)
{
	struct kept_sweep *sweep = arg;
	g_autofree char *key = g_strconcat(sweep->dataset, "/", entry->path, NULL);
	struct kept_key kept = kept_key(key, entry->source);
	uint64_t *found = kept_sweep_find(sweep, kept_name(&kept));
	if (found)
		*found |= NEEDED;
	return kept_sweep_go_on(sweep);
}

/* INCOMPLETE if a version is being made, as what that will need is not known yet. */
static int kept_sweep_mark_all(struct kept_sweep *sweep)
{
	TRY(catalog_sync(sweep->engine, 0, sweep->err));
	g_autoptr(GArray) listed = catalog_listed(sweep->engine, NULL, &sweep->changes);
	for (unsigned i = 0; i < listed->len; i++) {
		AUTO_VERSION struct version *version = NULL;
		int r = catalog_load(sweep->engine, g_array_index(listed, struct listed, i).name, &version,
				     sweep->err);
		if (r == -ENOENT)
			continue;
		TRY(r);
		if (!version->manifest)
			return error_set(sweep->err, INCOMPLETE, "%s@%s is incomplete",
					 version->header.dataset, version->header.name);
		sweep->dataset = version->header.dataset;
		if (!version_is_packed(sweep->engine, version))
			TRY(manifest_merge(NULL, version->manifest, kept_sweep_mark, sweep));
	}
	return 0;
}

static int kept_sweep_remove(struct kept_sweep *sweep, struct store_removal *removals, size_t count)
{
	struct engine *engine = sweep->engine;
	TRY(catalog_check_unchanged(engine, sweep->changes, sweep->err));
	engine->store->ops->remove(engine->store, removals, count, sweep->err);
	for (size_t i = 0; i < count; i++) {
		if (removals[i].result == -ESTALE)
			continue;
		TRY(removals[i].result);
		sweep->progress->removed++;
		sweep->progress->bytes += removals[i].expected.size_bytes;
	}
	return kept_sweep_go_on(sweep);
}

static int kept_sweep_remove_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct kept_sweep *sweep = arg;
	struct kept_key keys[BATCH];
	struct store_removal removals[BATCH];
	size_t ready = 0;
	for (size_t i = 0; i < count; i++) {
		const uint64_t *found =
			kept_sweep_is_ours(&entries[i]) ? kept_sweep_find(sweep, entries[i].name) : NULL;
		if (found && !(*found & NEEDED)) {
			g_snprintf(keys[ready].text, sizeof(keys[ready].text), KEPT_FOLDER "%s",
				   entries[i].name);
			removals[ready] = (struct store_removal){keys[ready].text, entries[i].object};
			ready++;
		}
		if (ready == BATCH || (ready && i + 1 == count)) {
			TRY(kept_sweep_remove(sweep, removals, ready));
			ready = 0;
		}
	}
	return 0;
}

int kept_sweep(struct engine *engine, struct progress *progress, struct error *err)
{
	struct store *store = engine->store;
	g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct kept_sweep sweep = {engine, found, .progress = progress, .err = err};
	/* Before the catalog: whatever is found was then kept for a version that is in it, or is gone. */
	TRY(store->ops->list(store, KEPT_FOLDER, kept_sweep_note_page, &sweep, NULL, err));
	if (!found->len)
		return 0;
	g_array_sort(found, kept_sweep_compare);
	TRY(kept_sweep_mark_all(&sweep));
	return store->ops->list(store, KEPT_FOLDER, kept_sweep_remove_page, &sweep, NULL, err);
}
