#include "freeze.h"

#include "engine/core/task_group.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/namespace/learn.h"
#include "engine/namespace/listing.h"
#include "engine/namespace/refresh.h"
#include "engine/state/change_watch.h"
#include "engine/state/names.h"
#include "engine/state/rights.h"
#include "engine/versions/catalog_publish.h"
#include "engine/versions/gate.h"
#include "engine/versions/kept.h"
#include "engine/versions/manifest_cache.h"
#include "engine/versions/version.h"
#include "flush_as.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"

/* After a node has checked its view, this is how long its change may take to reach the cold tier. */
#define TRANSIT_NS (2 * NS_PER_S)
#define POLL_US 20000
#define PAGE_ENTRIES 2048
/* Each takes memory and descriptors on every node that loads it. */
#define USER_VERSIONS_MAX 256

struct freeze {
	struct engine *engine;
	struct version *version;
	char *key;         /* Of the tree. */
	char *changed_key; /* Under the transaction. */
	struct task_group task_group;
	struct progress *progress;
	struct error *err;
	struct change_watch watch;
	uint64_t root_ino; /* The directory whose owner and gate were checked (I10). */
};

struct pending {
	uint64_t ino;
	char path[]; /* With its final slash. */
};

struct original {
	struct object object;
	char key[];
};

static void freeze_note_change(void *arg, const char *key)
{
	struct freeze *freeze = arg;
	if (!freeze->changed_key)
		freeze->changed_key = g_strdup(key);
}

static const char *freeze_name(const struct freeze *freeze, const char *key)
{
	return rights_name(freeze->engine->index, freeze->progress->user, key);
}

static int freeze_changed(struct freeze *freeze, const char *key)
{
	return progress_refuse(
		freeze->progress, freeze->err, -EBUSY,
		"%s is not flushed, or was changed while the tree was being frozen; try again when "
		"nothing writes there",
		freeze_name(freeze, key));
}

static bool freeze_note_queued(void *freeze, const char *key, const struct queued *queued)
{
	freeze_note_change(freeze, key);
	return false;
}

/* On stopping, fails if the tree was changed meanwhile. */
static int freeze_watch(struct freeze *freeze, bool watch)
{
	struct engine *engine = freeze->engine;
	TRANSACTION(engine->index);
	freeze->watch = (struct change_watch){CHANGE_QUEUED, freeze->key, freeze_note_change, freeze};
	(watch ? change_watch_add : change_watch_remove)(engine, &freeze->watch);
	if (watch)
		index_scan_queued(engine->index, freeze->key, NULL, freeze_note_queued, freeze);
	g_autofree char *changed_key = watch ? NULL : g_steal_pointer(&freeze->changed_key);
	return changed_key ? freeze_changed(freeze, changed_key) : 0;
}

static int freeze_pause(struct freeze *freeze)
{
	g_usleep(POLL_US);
	return freeze->engine->stopping || !freeze->progress->report(freeze->progress) ? -ECANCELED : 0;
}

static int freeze_refuse_writers(struct freeze *freeze)
{
	g_autoptr(GPtrArray) files = file_table_in_use(freeze->engine, true);
	int64_t began_ns = clock_steady_ns();
	for (unsigned i = 0; i < files->len; i++) {
		struct file *file = files->pdata[i];
		g_autofree char *key = NULL;
		if (names_key_of(freeze->engine->index, file->ino, &key) < 0 ||
		    !g_str_has_prefix(key, freeze->key))
			continue;
		while (file->writers && clock_steady_ns() - began_ns < 2 * RELEASE_GRACE_NS)
			TRY(freeze_pause(freeze));
		if (file->writers)
			return progress_refuse(freeze->progress, freeze->err, -EBUSY,
					       "%s is open for writing; try again once it is closed",
					       freeze_name(freeze, key));
	}
	return 0;
}

static int freeze_copy(struct engine *engine, void *arg, struct error *err)
{
	const struct original *original = arg;
	return kept_copy(engine, original->key, &original->object, err);
}

static int freeze_file(struct freeze *freeze, const struct inode *inode, struct manifest_entry *entry)
{
	struct index *index = freeze->engine->index;
	g_autofree char *key = g_strconcat(freeze->key, entry->path, NULL);
	struct content content;
	struct cold_record seen = {.object.attributes = inode->attributes};
	if (index_get_content(index, inode->content, &content) < 0 || !content_flushed(&content) ||
	    content.open)
		return freeze_changed(freeze, key);
	if (g_str_equal(content.cold_key, key))
		g_strlcpy(seen.object.version, content.cold_version, sizeof(seen.object.version));
	else if (index_get_cold_record(index, key, &seen) < 0 || seen.id != content.id ||
		 seen.generation != content.generation)
		return freeze_changed(freeze, key);
	g_strlcpy(entry->source, seen.object.version, sizeof(entry->source));
	entry->size_bytes = seen.object.size_bytes = content.size_bytes;
	entry->summed = content.summed;
	entry->sum = content.sum;
	if (!freeze->version->header.copied) {
		freeze->progress->files++;
		freeze->progress->bytes += content.size_bytes;
		return 0;
	}
	struct original *original = g_malloc(sizeof(*original) + strlen(key) + 1);
	original->object = seen.object;
	memcpy(original->key, key, strlen(key) + 1);
	return task_group_add(&freeze->task_group, freeze_copy, original, content.size_bytes);
}

static int freeze_inode(struct freeze *freeze, uint64_t ino, const char *above, const char *name)
{
	struct inode inode;
	struct manifest_entry entry;
	if (strlen(freeze->key) + strlen(above) + strlen(name) >= sizeof(entry.path))
		return progress_refuse(freeze->progress, freeze->err, -ENAMETOOLONG,
				       "the path of %s is too long for a version", name);
	g_stpcpy(g_stpcpy(entry.path, above), name);
	if (index_get_inode(freeze->engine->index, ino, &inode) < 0)
		return freeze_changed(freeze, entry.path);
	if (!rights_may_read(freeze->progress->user, &inode.attributes))
		return progress_refuse(
			freeze->progress, freeze->err, -EACCES,
			"you may not read %s%s, and a version holds the whole tree; move that out",
			freeze->key, entry.path);
	entry.attributes = inode.attributes;
	entry.size_bytes = 0;
	entry.summed = false;
	g_strlcpy(entry.source, S_ISLNK(inode.attributes.mode) ? inode.text : "", sizeof(entry.source));
	if (inode.content)
		TRY(freeze_file(freeze, &inode, &entry));
	return manifest_add(freeze->version->manifest, &entry, freeze->err);
}

static struct pending *pending_new(uint64_t ino, const char *above, const char *name)
{
	struct pending *pending = g_malloc(sizeof(*pending) + strlen(above) + strlen(name) + 2);
	pending->ino = ino;
	g_stpcpy(g_stpcpy(g_stpcpy(pending->path, above), name), name[0] ? "/" : "");
	return pending;
}

static int pending_compare_backwards(const void *left, const void *right)
{
	return strcmp((*(struct pending *const *)right)->path, (*(struct pending *const *)left)->path);
}

static bool freeze_collect(void *page, const struct entry *entry)
{
	return g_array_append_vals(page, entry, 1)->len < PAGE_ENTRIES;
}

static int freeze_page(struct freeze *freeze, const char *above, const GArray *page, GPtrArray *below)
{
	const struct entry *entries = (const struct entry *)page->data;
	index_read_ahead(freeze->engine->index, entries, page->len);
	for (unsigned i = 0; i < page->len; i++) {
		if (names_type_is_stored(entries[i].type))
			TRY(freeze_inode(freeze, entries[i].ino, above, entries[i].name));
		if (S_ISDIR(entries[i].type))
			g_ptr_array_add(below, pending_new(entries[i].ino, above, entries[i].name));
	}
	return freeze->engine->stopping || !freeze->progress->report(freeze->progress) ? -ECANCELED : 0;
}

/* Adds a directory's entries to the manifest, and its subdirectories to `stack`, the first on top. */
static int freeze_directory(struct freeze *freeze, const struct pending *directory, GPtrArray *stack)
{
	g_autofree char *key = g_strconcat(freeze->key, directory->path, NULL);
	TRY(listing_ensure_above(freeze->engine, key, freeze->err));
	/* A presumption is checked when the version's file is read, but a copy could no longer tell (I10). */
	TRY(learn_directory(freeze->engine, directory->ino, freeze->version->header.copied, freeze->err));
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	unsigned height = stack->len;
	do {
		g_autofree char *after =
			g_strdup(page->len ? g_array_index(page, struct entry, page->len - 1).name : "");
		if (index_scan_names(freeze->engine->index, directory->ino, after, freeze_collect,
				     g_array_set_size(page, 0)) < 0)
			return error_sys(freeze->err, -EIO, "cannot read the index");
		TRY(freeze_page(freeze, directory->path, page, stack));
	} while (page->len == PAGE_ENTRIES);
	qsort(stack->pdata + height, stack->len - height, sizeof(void *), pending_compare_backwards);
	return 0;
}

static int freeze_tree(struct freeze *freeze)
{
	struct inode root, still;
	if (names_resolve(freeze->engine->index, freeze->key, &root) < 0 || root.ino != freeze->root_ino)
		return freeze_changed(freeze, freeze->key);
	TRY(freeze_inode(freeze, root.ino, "", ""));
	g_autoptr(GPtrArray) stack = g_ptr_array_new_with_free_func(g_free);
	for (g_ptr_array_add(stack, pending_new(root.ino, "", "")); stack->len;) {
		g_autofree struct pending *directory = g_ptr_array_steal_index(stack, stack->len - 1);
		TRY(freeze_directory(freeze, directory, stack));
	}
	return names_resolve(freeze->engine->index, freeze->key, &still) < 0 || still.ino != root.ino
		       ? freeze_changed(freeze, freeze->key)
		       : 0;
}

/* Once the intent is out. */
static int freeze_fill(struct freeze *freeze)
{
	struct progress *progress = freeze->progress;
	for (int64_t until_ns = clock_steady_ns() + CATALOG_VIEW_NS + TRANSIT_NS;
	     clock_steady_ns() < until_ns;)
		TRY(freeze_pause(freeze));
	/* Whatever another node replaced before it knew of the intent was not kept, so must not be named. */
	TRY(refresh_run(freeze->engine, freeze->key, progress, freeze->err));
	TRY(flush_as(freeze->engine, freeze->key, progress, freeze->err));
	progress->files = progress->bytes = progress->total_files = progress->total_bytes = 0;

	freeze_watch(freeze, true);
	int r = task_group_end(&freeze->task_group, freeze_tree(freeze), freeze->err);
	int watched = freeze_watch(freeze, false);
	TRY(watched < 0 ? watched : r);
	freeze->version->header.complete = true;
	return catalog_publish(freeze->engine, freeze->version, freeze->err);
}

static int freeze_check_user(struct freeze *freeze, const struct inode *root)
{
	const struct caller *user = freeze->progress->user;
	if (!rights_owns(user, root->attributes.uid))
		return progress_refuse(freeze->progress, freeze->err, -EPERM,
				       "%s belongs to another user; only its owner or root may freeze it",
				       freeze->key);
	g_autoptr(GPtrArray) versions = catalog_loaded(freeze->engine);
	unsigned count = 0;
	for (unsigned i = 0; i < versions->len; i++) {
		const struct version_header *header = &((struct version *)versions->pdata[i])->header;
		count += header->by_user && header->creator == user->uid;
	}
	return count < USER_VERSIONS_MAX
		       ? 0
		       : progress_refuse(freeze->progress, freeze->err, -EDQUOT,
					 "a user may have %d versions; delete some", USER_VERSIONS_MAX);
}

int dataset_create(struct engine *engine, struct version_header *header, struct progress *progress,
		   struct error *err)
{
	g_autofree char *key = g_strconcat(header->dataset, "/", NULL);
	struct freeze freeze = {engine, .key = key, .task_group = task_group_begin(engine, progress),
				progress, err};
	struct inode root;
	if (names_resolve(engine->index, key, &root) < 0)
		return progress_refuse(progress, err, -ENOTDIR, "%s is not a directory", header->dataset);
	freeze.root_ino = root.ino;
	TRY(progress->user ? freeze_check_user(&freeze, &root) : 0);
	TRY(freeze_refuse_writers(&freeze));
	TRY(flush_as(engine, key, progress, err));

	gate_record(engine, header);
	AUTO_VERSION struct version *version = NULL;
	TRY(catalog_begin(engine, header, &version, err));
	freeze.version = version;
	int r = catalog_publish(engine, version, err);
	progress->refused = r == -EEXIST || (r == -EROFS && engine->read_only);
	if (r == 0 && (r = freeze_fill(&freeze)) < 0 && !version->header.complete)
		catalog_withdraw(engine, &version->listed, &(struct error){""});
	if (r < 0)
		manifest_cache_remove(engine->catalog, version->slot);
	*header = version->header;
	return r;
}
