#include "readdir.h"

#include "commit.h"
#include "describe.h"
#include "engine/namespace/learn.h"
#include "engine/namespace/listing.h"
#include "engine/state/names.h"
#include "engine/versions/imports.h"
#include "engine/versions/version.h"
#include "engine/versions/version_inode.h"
#include "index/namespace.h"
#include "sharing.h"

struct choosing {
	struct listing_page *page;
	GArray *entries;
};

/* Returns the cookie that the real entries come after. */
static uint64_t readdir_add_dots(struct listing_page *page, uint64_t ino, uint64_t parent, uint64_t after)
{
	for (; after < DOT_COOKIES; after++) {
		const char *name = after ? ".." : ".";
		struct description dot = {.stat = {.st_ino = after ? parent : ino, .st_mode = S_IFDIR}};
		if (page->reserve(page, name))
			page->add(page, name, &dot, false, after + 1);
	}
	return after;
}

static bool readdir_choose(void *arg, const struct entry *entry)
{
	struct choosing *choosing = arg;
	if (!choosing->page->reserve(choosing->page, entry->name))
		return false;
	g_array_append_vals(choosing->entries, entry, 1);
	return true;
}

/* They go as bare names, so that no manifest is loaded until it is looked up. */
static void readdir_add_imports(struct engine *engine, const struct inode *directory, uint64_t after,
				struct listing_page *page)
{
	g_autoptr(GPtrArray) imports = imports_list(engine);
	g_autofree char *key = NULL;
	if (!imports->len || names_key(engine->index, directory, &key) < 0)
		return;
	for (unsigned i = 0; i < imports->len; i++) {
		const struct import_entry *import = imports->pdata[i];
		struct entry real;
		if (import->cookie <= after || !g_str_equal(import->directory_key, key) ||
		    index_get_entry(engine->index, directory->ino, import->name, &real) != -ENOENT)
			continue;
		if (!page->reserve(page, import->name))
			return;
		page->add(page, import->name,
			  &(struct description){.stat = {.st_ino = import->cookie, .st_mode = S_IFDIR}},
			  false, import->cookie);
	}
}

int readdir_live(struct call *call, uint64_t ino, uint64_t after, struct listing_page *page)
{
	struct index *index = call->engine->index;
	struct inode directory;
	TRY(call_load_inode(call, ino, &directory));
	TRY(listing_need(call->engine, &directory, &call->waiter));
	TRY(learn_await_sample(call->engine, &directory, &call->waiter));
	/* A site that has only imported versions must not look empty. Elsewhere they may come a moment later.
	 */
	bool empty_site = ino == ROOT_INO && !directory.entries;
	if (empty_site || call->waiter.waited & WAIT_LISTING)
		TRY(imports_survey_once(call->engine, empty_site ? &call->waiter : NULL));
	after = readdir_add_dots(page, ino, ino == ROOT_INO ? ino : directory.parent, after);

	g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct entry));
	TRY(index_scan_entries(index, ino, after, readdir_choose, &(struct choosing){page, entries}));
	if (page->described)
		index_read_ahead(index, (const struct entry *)entries->data, entries->len);
	bool shared = sharing_concerns(call, ino);
	for (unsigned i = 0; i < entries->len; i++) {
		const struct entry *entry = &g_array_index(entries, struct entry, i);
		struct description description;
		/* One that cannot be described goes as a bare name, and a lookup of it asks, or says why. */
		bool described = page->described && describe_inode(call, entry->ino, &description) == 0;
		bool valid = described && !description.unsettled;
		/* Only its own metadata shows that it is another tool's symlink. */
		bool typed = !described || !directory.sampling.by_others || !S_ISREG(entry->type) ||
			     description.stat.st_size >= PATH_MAX;
		if (!valid)
			description = (struct description){
				.stat = {.st_ino = entry->ino, .st_mode = typed ? entry->type : 0}};
		else if (shared)
			sharing_limit_validity(call, ino, entry->name, &description);
		page->add(page, entry->name, &description, valid, entry->cookie);
	}
	readdir_add_imports(call->engine, &directory, after, page);
	return 0;
}

int readdir_version(struct call *call, uint64_t ino, uint64_t after, struct listing_page *page)
{
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(version_inode_get(call->engine, ino, &version, &entry));
	after = readdir_add_dots(page, ino, ino, after);
	g_autofree char *prefix = g_strconcat(entry.path, entry.path[0] ? "/" : "", NULL);

	/* An entry's cookie is its number, after those of "." and "..". */
	uint64_t number = after - 1;
	if (after == DOT_COOKIES && prefix[0])
		TRY(manifest_seek(version->manifest, prefix, &number));
	for (;; number++) {
		int r = manifest_get(version->manifest, number, &entry);
		if (r < 0)
			return r == -ENOENT ? 0 : r;
		const char *name = entry.path + strlen(prefix);
		if (!g_str_has_prefix(entry.path, prefix) || strchr(name, '/') || !page->reserve(page, name))
			return 0;
		struct description description;
		describe_version_entry(call, version_ino_beside(ino, number), &entry, &description);
		page->add(page, name, &description, true, number + DOT_COOKIES);
	}
}
