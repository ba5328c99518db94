#include "tree_rekey.h"

#include "base/crash.h"
#include "base/key.h"
#include "engine/core/health.h"
#include "engine/state/change_watch.h"
#include "engine/state/content.h"
#include "engine/state/names.h"
#include "index/contents.h"
#include "index/pending.h"

#define PAGE_KEYS 256

struct walk {
	struct engine *engine;
	const char *from, *to;
	struct error *err;
	/* Takes some keys of one directory. Anything but 0 ends the walk. */
	int (*visit)(struct walk *walk, char **keys, unsigned count);
	struct content content; /* Here, to keep a deep walk's stack small. */
};

/* A directory's record comes after those in it, so a walk that starts again finds what is left. */
static int walk_below(struct walk *walk, const char *key)
{
	g_autoptr(GPtrArray) page = g_ptr_array_new_with_free_func(g_free);
	do {
		if (walk->engine->stopping)
			return -ECANCELED;
		if (names_next_cold_keys(walk->engine->index, key, page, PAGE_KEYS) < 0)
			return error_sys(walk->err, -EIO, "cannot read the index");
		int r = 0;
		for (unsigned i = 0; !r && i < page->len; i++)
			if (key_is_directory(page->pdata[i]))
				r = walk_below(walk, page->pdata[i]);
		if (r || (r = walk->visit(walk, (char **)page->pdata, page->len)))
			return r;
	} while (page->len == PAGE_KEYS);
	return 0;
}

static char *walk_new_key(const struct walk *walk, const char *key)
{
	return g_strconcat(walk->to, key + strlen(walk->from), NULL);
}

static int rekey_page(struct walk *walk, char **keys, unsigned count)
{
	struct engine *engine = walk->engine;
	struct content *content = &walk->content;
	{
		TRANSACTION(engine->index);
		for (unsigned i = 0; i < count; i++) {
			struct cold_record seen;
			if (index_get_cold_record(engine->index, keys[i], &seen) < 0)
				continue;
			g_autofree char *key = walk_new_key(walk, keys[i]);
			index_delete_cold_record(engine->index, keys[i]);
			index_put_cold_record(engine->index, key, &seen);
			change_watch_note(engine, CHANGE_COLD, keys[i]);
			change_watch_note(engine, CHANGE_COLD, key);
			if (S_ISREG(seen.object.attributes.mode) &&
			    index_get_content(engine->index, seen.id, content) == 0 &&
			    g_str_equal(content->cold_key, keys[i])) {
				content_note_cold_moved(content, key);
				index_put_content(engine->index, content);
			}
		}
		TRY(index_commit(engine->index, walk->err));
	}
	CRASH_POINT("tree.rekeying");
	return 0;
}

int tree_rekey(struct engine *engine, const char *from, const char *to, struct error *err)
{
	struct walk walk = {engine, from, to, err, rekey_page};
	TRY(walk_below(&walk, from));
	return rekey_page(&walk, (char **)&from, 1);
}

/* Whether `key` is there, and with `seen`, is that version. Returns 1, 0 or a failure. */
static int walk_finds(struct walk *walk, const char *key, const struct cold_record *seen)
{
	struct store *store = walk->engine->store;
	struct object found;
	int r = store->ops->stat(store, key, &found, NULL, walk->err);
	if (r == -ENOENT || (seen && r == -EACCES))
		return 0;
	TRY(health_note_cold(walk->engine, r, walk->err));
	return !seen || store_compare(store, seen->object.version, found.version) > LIKENESS_REPLACED;
}

enum {
	FOUND_AT_FROM = 1,
	FOUND_AT_TO
};

static int sample_page(struct walk *walk, char **keys, unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		struct cold_record seen;
		if (key_is_directory(keys[i]) ||
		    index_get_cold_record(walk->engine->index, keys[i], &seen) < 0)
			continue;
		g_autofree char *key = walk_new_key(walk, keys[i]);
		int at_from = walk_finds(walk, keys[i], &seen), at_to = walk_finds(walk, key, &seen);
		TRY(MIN(at_from, at_to));
		if (at_from != at_to)
			return at_to ? FOUND_AT_TO : FOUND_AT_FROM;
	}
	return 0;
}

int tree_has_moved(struct engine *engine, const char *from, const char *to, struct error *err)
{
	struct walk walk = {engine, from, to, err, sample_page};
	TRY(health_check_cold(engine, err));
	int has_to = walk_finds(&walk, to, NULL);
	if (has_to <= 0)
		return has_to;
	/* Someone else may have made either name since, so the files decide. */
	int found = walk_below(&walk, from);
	if (found)
		return found < 0 ? found : found == FOUND_AT_TO;
	int has_from = walk_finds(&walk, from, NULL);
	return has_from < 0 ? has_from : !has_from;
}
