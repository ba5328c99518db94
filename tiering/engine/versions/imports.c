#include "imports.h"

#include "base/clock.h"
#include "catalog.h"
#include "catalog_state.h"
#include "engine/core/health.h"
#include "engine/core/work.h"
#include "engine/state/names.h"
#include "engine/state/stale.h"
#include "index/saved.h"
#include "kept.h"

#include <xxhash.h>

#define IMPORT_COOKIE_BIT (UINT64_C(1) << 61)
#define ENTRIES_LOOKED_AT 1024
/* A word that says how the last survey went, and then their paths, by cookie. */
#define SAVED_NAME "imports-1"
#define SAVED_WHOLE "surveyed"
#define SAVED_UNFINISHED "unfinished"
#define RETRY_MAX_S 3600

static void import_entry_free(void *arg)
{
	struct import_entry *import = arg;
	g_free(import->directory_key);
	g_free(import->name);
	g_free(import);
}

static int import_entry_compare(const void *left, const void *right)
{
	uint64_t a = (*(struct import_entry *const *)left)->cookie,
		 b = (*(struct import_entry *const *)right)->cookie;
	return (a > b) - (a < b);
}

/* A header need not say so, but the source of a file does. */
static bool imports_shows_origin(const struct version *version)
{
	struct manifest_entry entry;
	for (uint64_t number = 0;
	     number < ENTRIES_LOOKED_AT && manifest_get(version->manifest, number, &entry) == 0; number++)
		if (S_ISREG(entry.attributes.mode))
			return g_str_has_prefix(entry.source, KEPT_IMPORTED);
	return false;
}

/* `path` is TREE@NAME. */
static void imports_add(GPtrArray *imports, const char *path)
{
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
	if (strlen(name) > NAME_MAX)
		return;
	struct import_entry *import = g_new(struct import_entry, 1);
	*import =
		(struct import_entry){IMPORT_COOKIE_BIT | XXH3_64bits(path, strlen(path)) % IMPORT_COOKIE_BIT,
				      g_strndup(path, (size_t)(name - path)), g_strdup(name)};
	g_ptr_array_add(imports, import);
}

/* `loaded` may be NULL. */
static void imports_consider(GPtrArray *imports, const struct version_header *header,
			     const struct version *loaded)
{
	g_autofree char *path = g_strconcat(header->dataset, "@", header->name, NULL);
	if (header->complete &&
	    (header->imported || (loaded && loaded->manifest && imports_shows_origin(loaded))))
		imports_add(imports, path);
}

/* A version whose header cannot be read just now stays as it was. */
static void imports_carry_over(GPtrArray *imports, const GPtrArray *before, const struct listed *listed)
{
	for (unsigned i = 0; i < before->len; i++) {
		const struct import_entry *import = before->pdata[i];
		g_autofree char *path = g_strconcat(import->directory_key, import->name, NULL);
		const char *at = strrchr(path, '@');
		if (at && g_str_equal(catalog_name(path, (size_t)(at - path), at + 1).name, listed->name))
			imports_add(imports, path);
	}
}

void imports_open(struct engine *engine)
{
	GPtrArray *imports = engine->catalog->imports = g_ptr_array_new_with_free_func(import_entry_free);
	g_auto(GStrv) texts = NULL;
	if (index_get_saved(engine->index, SAVED_NAME, &texts) < 0 || !texts[0])
		return;
	engine->catalog->surveyed = true;
	engine->catalog->survey_unfinished = g_str_equal(texts[0], SAVED_UNFINISHED);
	for (char **path = texts + 1; *path; path++)
		imports_add(imports, *path);
}

/* Needs a transaction. */
static void imports_save(struct engine *engine, const GPtrArray *imports)
{
	g_auto(GStrv) texts = g_new0(char *, imports->len + 2);
	texts[0] = g_strdup(engine->catalog->survey_unfinished ? SAVED_UNFINISHED : SAVED_WHOLE);
	for (unsigned i = 0; i < imports->len; i++) {
		const struct import_entry *import = imports->pdata[i];
		texts[i + 1] = g_strconcat(import->directory_key, import->name, NULL);
	}
	index_put_saved(engine->index, SAVED_NAME, texts);
}

GPtrArray *imports_list(struct engine *engine)
{
	LOCKED(&engine->catalog->lock);
	return g_ptr_array_ref(engine->catalog->imports);
}

/* For those of `some` that `others` lacks. Needs a transaction. */
static void imports_mark_stale(struct engine *engine, const GPtrArray *some, const GPtrArray *others)
{
	for (unsigned i = 0; i < some->len; i++) {
		const struct import_entry *import = some->pdata[i];
		struct inode directory;
		if ((others->len &&
		     bsearch(&import, others->pdata, others->len, sizeof(void *), import_entry_compare)) ||
		    names_resolve(engine->index, import->directory_key, &directory) < 0)
			continue;
		stale_mark(engine, directory.ino, "");
	}
}

int imports_survey(struct engine *engine, struct error *err)
{
	struct catalog *catalog = engine->catalog;
	LOCKED(&catalog->surveying);
	TRY(catalog_sync(engine, 0, err));
	uint64_t changes;
	g_autoptr(GArray) all = catalog_listed(engine, NULL, &changes);
	if (catalog->surveyed_changes == changes + 1)
		return 0;
	bool whole = true, unfinished = false;
	g_autoptr(GPtrArray) before = imports_list(engine);
	g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(import_entry_free);
	for (unsigned i = 0; i < all->len && !engine->stopping; i++) {
		const struct listed *listed = &g_array_index(all, struct listed, i);
		AUTO_VERSION struct version *loaded = catalog_find(engine, listed->name);
		struct version_header header;
		int r = catalog_read_version_header(engine, listed, &header, err);
		whole &= r == 0;
		if (r == 0) {
			imports_consider(found, &header, loaded);
		} else if (r == -EHOSTUNREACH) {
			catalog->survey_unfinished = true;
			return r;
		} else if (r != -EBADMSG) { /* Damage does not pass. */
			unfinished = true;
			imports_carry_over(found, before, listed);
		}
	}
	if (engine->stopping)
		return -ECANCELED;
	catalog->surveyed_changes = whole ? changes + 1 : 0;
	catalog->survey_unfinished = unfinished;
	g_ptr_array_sort(found, import_entry_compare);
	lock_take(&catalog->lock);
	g_ptr_array_unref(catalog->imports);
	catalog->imports = g_ptr_array_ref(found);
	lock_release(&catalog->lock);

	TRANSACTION(engine->index);
	imports_save(engine, found);
	imports_mark_stale(engine, found, before);
	imports_mark_stale(engine, before, found);
	return index_commit(engine->index, err);
}

/* A listing of the live files does not fail for want of these. */
static int imports_survey_work(struct engine *engine, const struct work *work, struct error *err)
{
	engine->catalog->surveyed |= imports_survey(engine, err) != -EHOSTUNREACH;
	engine->catalog->scans_imports = false;
	return 0;
}

int imports_survey_once(struct engine *engine, struct waiter *waiter)
{
	struct work work = {.run = imports_survey_work, .pool = engine->move_pool};
	if (engine->catalog->surveyed || health_is_failing(engine, TIER_COLD, NULL))
		return 0;
	if (waiter && !(waiter->waited & WAIT_CATALOG))
		return work_await(engine, &work, waiter, WAIT_CATALOG);
	work_start(engine, &work);
	return 0;
}

void imports_scan(struct engine *engine)
{
	engine->catalog->scans_imports = engine->config->scan && !engine->catalog->surveyed;
	if (engine->catalog->scans_imports)
		work_start(engine, &(struct work){.run = imports_survey_work, .pool = engine->move_pool});
}

void imports_tick(struct engine *engine)
{
	struct catalog *catalog = engine->catalog;
	int64_t now_s = clock_steady_ns() / NS_PER_S;
	if (!catalog->survey_unfinished) {
		catalog->survey_wait_s = 0;
	} else if (now_s >= catalog->survey_retried_s + catalog->survey_wait_s &&
		   !health_is_failing(engine, TIER_COLD, NULL)) {
		catalog->survey_retried_s = now_s;
		catalog->survey_wait_s = CLAMP(2 * catalog->survey_wait_s, 1, RETRY_MAX_S);
		work_start(engine, &(struct work){.run = imports_survey_work, .pool = engine->move_pool});
	}
}

bool imports_are_being_scanned(struct engine *engine)
{
	return engine->catalog->scans_imports;
}
