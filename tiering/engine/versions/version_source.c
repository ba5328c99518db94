/* A hidden file's `text` is its origin: the cold version, a newline and the key. */
#include "version_source.h"

#include "base/clock.h"
#include "catalog.h"
#include "catalog_state.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/core/work.h"
#include "engine/files/orphans.h"
#include "engine/state/content.h"
#include "engine/state/names.h"
#include "engine/wanted_pack.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "kept.h"
#include "store/checksum.h"
#include "version_inode.h"
#include "version_pack.h"

#define TIDY_PAGE 256
#define IMAGE_COLD_VERSION "pack"

static int version_source_find_live(struct engine *engine, const char *key,
				    const struct manifest_entry *entry, struct content *ret)
{
	struct cold_record seen;
	TRY(index_get_cold_record(engine->index, key, &seen));
	enum likeness likeness = store_compare(engine->store, entry->source, seen.object.version);
	if (!S_ISREG(seen.object.attributes.mode) || likeness == LIKENESS_NONE)
		return -ENOENT;
	TRY(index_get_content(engine->index, seen.id, ret));
	bool same = likeness != LIKENESS_SAME && entry->summed && ret->summed
			    ? checksum_equal(&entry->sum, &ret->sum)
			    : likeness >= LIKENESS_PRESUMED;
	return same && content_state(ret) == CONTENT_CLEAN && ret->generation == seen.generation ? 0
												 : -ENOENT;
}

static int hidden_file_find(struct index *index, const struct kept_key *kept, struct content *ret)
{
	struct entry entry;
	TRY(index_get_entry(index, HIDDEN_FILES_PARENT, kept_name(kept), &entry));
	return index_get_content(index, entry.ino, ret);
}

static int hidden_file_make(struct engine *engine, const char *key, const struct manifest_entry *entry,
			    struct content *ret, struct error *err)
{
	struct index *index = engine->index;
	struct kept_key kept = kept_key(key, entry->source);
	TRANSACTION(index);
	if (hidden_file_find(index, &kept, ret) == 0)
		return 0;
	struct inode inode, parent;
	names_init_inode(&parent, HIDDEN_FILES_PARENT, &entry->attributes);
	names_init_inode(&inode, index_new_id(index), &entry->attributes);
	g_snprintf(inode.text, sizeof(inode.text), "%s\n%s", entry->source, key);

	struct object object = {.size_bytes = entry->size_bytes};
	if (!g_str_has_prefix(entry->source, KEPT_IMPORTED))
		g_strlcpy(object.version, entry->source, sizeof(object.version));
	/* Its object may know better than the manifest, unless it is one of ours (I10). */
	inode.attributes.defaulted = true;
	if (object.version[0] && !g_str_has_prefix(key, STORE_PRIVATE))
		inode.certainty = ATTRIBUTES_ASSUMED;
	inode.content = inode.ino;
	content_init_from_cold(ret, inode.ino, inode.ino, key, &object);
	index_add_content(index, ret);
	names_add(index, &parent, kept_name(&kept), names_cookie_found(inode.ino), &inode);
	index_add_inode(index, &inode);
	return index_commit(index, err);
}

void version_source_describe_image(const struct version *version, struct manifest_entry *ret)
{
	/* It holds files that not everyone may read (I10). */
	ret->attributes = (struct attributes){S_IFREG | 0400, geteuid(), getegid()};
	ret->size_bytes = version->pack->layout.image_bytes;
	ret->summed = false;
	g_strlcpy(ret->source, IMAGE_COLD_VERSION, sizeof(ret->source));
	g_strlcpy(ret->path, PACK_IMAGE_PREFIX, sizeof(ret->path));
}

static int version_source_find_image(struct engine *engine, const struct version *version,
				     enum source_choice choice, struct content *ret, struct error *err)
{
	g_autofree char *key = pack_key(&version->pack_name);
	struct kept_key kept = kept_key(key, IMAGE_COLD_VERSION);
	int r = hidden_file_find(engine->index, &kept, ret);
	if (r == 0 || choice == SOURCE_EXISTING)
		return r;
	struct manifest_entry image;
	version_source_describe_image(version, &image);
	return hidden_file_make(engine, key, &image, ret, err);
}

int version_source_offset(const struct version *version, const struct content *source, uint64_t number,
			  uint64_t *ret_bytes)
{
	*ret_bytes = 0;
	return version_source_is_image(source) && number != VERSION_IMAGE_NUMBER
		       ? erofs_find_file(version->pack->metadata_fd, number, ret_bytes)
		       : 0;
}

int version_source_read_image(struct engine *engine, const char *key, uint64_t offset_bytes, char *data,
			      size_t bytes, int64_t since_ns, struct error *err)
{
	AUTO_VERSION struct version *version = version_pack_find(engine, key);
	return version ? pack_read(engine, version->pack, offset_bytes, data, bytes, since_ns, err)
		       : error_set(err, -EIO, "the version of %s has been deleted, or is not loaded", key);
}

int version_source_accept_image(struct engine *engine, const char *key, uint64_t offset_bytes, char *data,
				size_t bytes, int64_t since_ns, struct error *err)
{
	AUTO_VERSION struct version *version = version_pack_find(engine, key);
	if (version && pack_accept(version->pack, offset_bytes, data, bytes, err) == 0)
		return 0;
	return version_source_read_image(engine, key, offset_bytes, data, bytes, since_ns, err);
}

int version_source_find(struct engine *engine, const struct version *version,
			const struct manifest_entry *entry, enum source_choice choice, struct content *ret,
			struct error *err)
{
	if (version->pack)
		return version_source_find_image(engine, version, choice, ret, err);
	g_autofree char *key = g_strconcat(version->header.dataset, "/", entry->path, NULL);
	struct kept_key kept = kept_key(key, entry->source);
	struct content hidden;
	int live = choice == SOURCE_HIDDEN ? -ENOENT : version_source_find_live(engine, key, entry, ret);
	if (live == 0 && ret->copy.form != COPY_NONE)
		return 0;
	int r = hidden_file_find(engine->index, &kept, &hidden);
	if (r == 0 && (live < 0 || hidden.copy.form != COPY_NONE))
		*ret = hidden;
	if (r == 0 || live == 0)
		return 0;
	return choice == SOURCE_EXISTING ? r : hidden_file_make(engine, key, entry, ret, err);
}

bool version_source_corrects(struct engine *engine, const struct version *version,
			     const struct manifest_entry *entry, struct attributes *ret)
{
	struct content content = {0};
	struct inode source;
	if (!engine->store->remote || version->pack || !S_ISREG(entry->attributes.mode) ||
	    version_source_find(engine, version, entry, SOURCE_EXISTING, &content, NULL) < 0 ||
	    index_get_inode(engine->index, content.ino, &source) < 0 ||
	    !kept_disproves(entry, &source.attributes))
		return false;
	*ret = (struct attributes){acl_mode_alone(&source.attributes), source.attributes.uid,
				   source.attributes.gid, entry->attributes.mtime_ns};
	return true;
}

static bool hidden_file_origin(const struct inode *inode, char **ret_key, char **ret_cold_version)
{
	const char *newline = inode->parent == HIDDEN_FILES_PARENT ? strchr(inode->text, '\n') : NULL;
	if (newline) {
		*ret_cold_version = g_strndup(inode->text, (size_t)(newline - inode->text));
		*ret_key = g_strdup(newline + 1);
	}
	return newline;
}

char *version_source_name(struct engine *engine, uint64_t ino)
{
	struct inode inode;
	g_autofree char *key = NULL;
	g_autofree char *cold_version = NULL;
	if (index_get_inode(engine->index, ino, &inode) < 0 || !inode.names ||
	    !hidden_file_origin(&inode, &key, &cold_version))
		return NULL;
	AUTO_VERSION struct version *version = version_pack_find(engine, key);
	return version ? g_strdup_printf("the pack of %s@%s", version->header.dataset, version->header.name)
		       : g_strconcat("a version's ", key, NULL);
}

bool version_source_origin(struct engine *engine, const struct content *content, char **ret_key,
			   char **ret_cold_version)
{
	struct inode inode;
	if (index_get_inode(engine->index, content->ino, &inode) < 0 || !content_flushed(content))
		return false;
	if (!hidden_file_origin(&inode, ret_key, ret_cold_version)) {
		*ret_key = g_strdup(content->cold_key);
		*ret_cold_version = g_strdup(content->cold_version);
	}
	return true;
}

/* Whether its own key has the bytes after all, under another version. */
static int hidden_file_find_original(struct engine *engine, const char *key, const char *cold_version,
				     struct object *ret, struct error *err)
{
	if (engine->store->remote)
		return -ENOENT;
	TRY(health_note_cold(engine, engine->store->ops->stat(engine->store, key, ret, NULL, err), err));
	int r = kept_is_original_of(engine, key, cold_version, ret, err);
	return r > 0 ? 0 : r < 0 ? r : -ENOENT;
}

int version_source_relocate(struct engine *engine, const struct content *content, int64_t since_ns,
			    struct error *err)
{
	struct inode inode;
	g_autofree char *key = NULL;
	g_autofree char *cold_version = NULL;
	if (index_get_inode(engine->index, content->ino, &inode) < 0 ||
	    !hidden_file_origin(&inode, &key, &cold_version))
		return 0;
	struct kept_key kept = kept_key(key, cold_version);
	struct object object;
	int r;
	struct cold_wait wait = {clock_steady_ns()};
	do
		r = kept_stat(engine, &kept, content->size_bytes, &object, err);
	while (health_retry_cold(engine, &r, &wait, err));
	const char *found_key = r == -ENOENT ? key : kept.text;
	if (r == -ENOENT)
		r = hidden_file_find_original(engine, key, cold_version, &object, err);
	/* Nothing is kept for a packed version. The reader chose this file a moment before it asked. */
	if (r == -ENOENT && catalog_sync(engine, 0, err) == 0 &&
	    engine->catalog->pack_found_ns > since_ns - CATALOG_VIEW_NS)
		return OUTDATED;
	if (r == -ENOENT)
		return error_set(
			err, -EIO,
			"a version's bytes for %s are gone: something other than tierfs changed or "
			"removed them; "
			"'tierfs dataset verify' lists such files. If they were only touched, as by chmod, "
			"'tierfs relocate' to the same cold tier takes them back",
			key);
	TRY(r);

	TRANSACTION(engine->index);
	struct content now;
	if (index_get_content(engine->index, content->id, &now) == 0) {
		content_note_stored(&now, found_key, object.version, now.generation);
		index_put_content(engine->index, &now);
	}
	TRY(index_commit(engine->index, err));
	return 1;
}

static int hidden_file_tidy(struct engine *engine, const struct entry *entry, struct error *err)
{
	struct inode inode, parent;
	g_autofree char *key = NULL;
	g_autofree char *cold_version = NULL;
	if (index_get_inode(engine->index, entry->ino, &inode) < 0 ||
	    !hidden_file_origin(&inode, &key, &cold_version))
		return 0;
	int needed = g_str_has_prefix(key, PACK_FOLDER) ? version_pack_is_wanted(engine, key)
							: kept_is_needed(engine, key, cold_version, err);
	if (needed)
		return MIN(needed, 0);
	{
		TRANSACTION(engine->index);
		names_init_inode(&parent, HIDDEN_FILES_PARENT, &inode.attributes);
		names_remove(engine->index, &parent, entry, &inode);
		index_put_inode(engine->index, &inode);
		TRY(index_commit(engine->index, err));
	}
	orphans_add(engine, inode.ino);
	orphans_reap(engine, inode.ino);
	return 0;
}

static int hidden_files_tidy_work(struct engine *engine, const struct work *work, struct error *err)
{
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	LOCKED(&engine->catalog->tidying);
	do {
		TRY(names_next_page(engine->index, HIDDEN_FILES_PARENT, page, TIDY_PAGE));
		for (unsigned i = 0; i < page->len && !engine->stopping; i++)
			TRY(hidden_file_tidy(engine, &g_array_index(page, struct entry, i), err));
	} while (page->len && !engine->stopping);
	return 0;
}

void hidden_files_tidy_soon(struct engine *engine)
{
	/* One that is under way may have passed those that have just been freed. */
	work_start(engine, &(struct work){.run = hidden_files_tidy_work,
					  .id = (uint64_t)clock_steady_ns(),
					  .pool = engine->move_pool,
					  .urgency = URGENCY_BACKGROUND});
}
