#include "file_table.h"

#include "chunk_map.h"
#include "descriptor.h"
#include "heat_table.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "store/frames_read.h"

#define IDLE_FILES_MAX 65536
/* Every open takes a shard's lock several times. */
#define SHARD_BITS 5
#define SHARDS (1 << SHARD_BITS)

struct shard {
	struct lock lock;
	GHashTable *by_ino, *opened, *written;
	GQueue idle;
};

struct file_table {
	struct shard shards[SHARDS];
};

#define FOR_EACH_SHARD(shard, table) \
	for (struct shard * (shard) = (table)->shards; (shard) < (table)->shards + SHARDS; (shard)++)

/* Numbers are issued in strides, which an odd multiplier scatters. */
static struct shard *shard_of(const struct engine *engine, uint64_t ino)
{
	return &engine->file_table->shards[ino * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SHARD_BITS)];
}

struct file_table *file_table_new(void)
{
	struct file_table *table = g_new0(struct file_table, 1);
	FOR_EACH_SHARD (shard, table) {
		shard->lock = LOCK_OF_RANK(RANK_LEAF);
		shard->by_ino = g_hash_table_new(g_int64_hash, g_int64_equal);
		shard->opened = g_hash_table_new(NULL, NULL);
		shard->written = g_hash_table_new(NULL, NULL);
	}
	return table;
}

/* Backing ids are left alone: they end with the connection, or pass to the next worker. */
static void shard_clear(struct shard *shard)
{
	GHashTableIter each;
	void *file;
	for (g_hash_table_iter_init(&each, shard->by_ino); g_hash_table_iter_next(&each, NULL, &file);) {
		file_drop_descriptor(file, false);
		file_drop_descriptor(file, true);
		g_clear_pointer(&((struct file *)file)->frames, frames_unref);
		g_free(file);
	}
	g_hash_table_unref(shard->by_ino);
	g_hash_table_unref(shard->opened);
	g_hash_table_unref(shard->written);
}

void file_table_free(struct engine *engine)
{
	FOR_EACH_SHARD (shard, engine->file_table)
		shard_clear(shard);
	g_free(engine->file_table);
}

void file_release_copy(struct file *file)
{
	file_drop_descriptor(file, false);
	g_clear_pointer(&file->frames, frames_unref);
	if (file->backing_id)
		file->engine->hooks.detach(file->engine->hooks.arg, file->backing_id);
	file->backing_id = 0;
}

void file_note_content(struct file *file, const struct content *content)
{
	if (file->serial != content->copy.serial)
		g_clear_pointer(&file->frames, frames_unref);
	file->plain = content->copy.form == COPY_PLAIN;
	file->compressed = content->copy.form == COPY_FRAMES;
	file->for_versions = content->copy.for_versions;
	file->sampled = content->copy.sampled;
	file->open = content->open;
	file->drive = content_drive(file->engine, content);
	file->serial = content->copy.serial;
	file->size_bytes = content->size_bytes;
	file->disk_bytes = content->copy.disk_bytes;
	chunk_map_note_content(file, content);
}

static struct file *file_ref_locked(struct file *file)
{
	if (file && !file->references++)
		g_queue_unlink(&shard_of(file->engine, file->ino)->idle, &file->idle_link);
	return file;
}

struct file *file_ref(struct file *file)
{
	LOCKED(&shard_of(file->engine, file->ino)->lock);
	return file_ref_locked(file);
}

struct file *file_find(struct engine *engine, uint64_t ino)
{
	struct shard *shard = shard_of(engine, ino);
	LOCKED(&shard->lock);
	return file_ref_locked(g_hash_table_lookup(shard->by_ino, &ino));
}

/* Returns a file that is to be freed, if this made one so. */
static struct file *file_drop_reference(struct file *file)
{
	struct shard *shard = shard_of(file->engine, file->ino);
	LOCKED(&shard->lock);
	if (--file->references)
		return NULL;
	if (!file->gone) {
		g_queue_push_tail_link(&shard->idle, &file->idle_link);
		if (shard->idle.length <= IDLE_FILES_MAX / SHARDS)
			return NULL;
		file = g_queue_pop_head_link(&shard->idle)->data;
	}
	g_hash_table_remove(shard->by_ino, &file->ino);
	return file;
}

void file_unref(struct file *file)
{
	g_autofree struct file *unused = file ? file_drop_reference(file) : NULL;
	if (unused)
		file_release_copy(unused);
}

/* Adds a file, locked, unless another thread was quicker. */
static bool file_table_insert(struct engine *engine, struct file *file)
{
	struct shard *shard = shard_of(engine, file->ino);
	LOCKED(&shard->lock);
	if (g_hash_table_contains(shard->by_ino, &file->ino) || !lock_try(&file->lock))
		return false;
	g_hash_table_insert(shard->by_ino, &file->ino, file);
	return true;
}

int file_get(struct engine *engine, uint64_t ino, struct file **ret)
{
	while (!(*ret = file_find(engine, ino))) {
		struct inode inode;
		int r = index_get_inode(engine->index, ino, &inode);
		if (r < 0 || !inode.content)
			return r == -EIO ? r : -ESTALE;

		g_autofree struct file *file = g_new(struct file, 1);
		*file = (struct file){
			.engine = engine,
			.ino = ino,
			.content = inode.content,
			.lock = LOCK_OF_RANK(RANK_FILE),
			.parent = inode.parent,
			.heat = heat_table_stored(engine, inode.content),
			.references = 1,
			.idle_link.data = file,
		};
		if (!file_table_insert(engine, file))
			continue;
		/* Read only now: a change to the copy needs this file's lock, so none can be missed. */
		struct content content;
		if (index_get_content(engine->index, file->content, &content) == 0)
			file_note_content(file, &content);
		lock_release(&file->lock);
		*ret = g_steal_pointer(&file);
		break;
	}
	return 0;
}

GPtrArray *file_table_in_use(struct engine *engine, bool only_written)
{
	GPtrArray *found = g_ptr_array_new_with_free_func((GDestroyNotify)file_unref);
	FOR_EACH_SHARD (shard, engine->file_table) {
		LOCKED(&shard->lock);
		GHashTableIter each;
		void *file;
		g_hash_table_iter_init(&each, only_written ? shard->written : shard->opened);
		while (g_hash_table_iter_next(&each, &file, NULL))
			g_ptr_array_add(found, file_ref_locked(file));
	}
	return found;
}

/* `except` may be NULL. */
static bool file_table_any_open_but(struct engine *engine, const struct file *except)
{
	FOR_EACH_SHARD (shard, engine->file_table) {
		LOCKED(&shard->lock);
		if (g_hash_table_size(shard->opened) > (g_hash_table_contains(shard->opened, except) ? 1 : 0))
			return true;
	}
	return false;
}

bool file_table_any_open(struct engine *engine)
{
	return file_table_any_open_but(engine, NULL);
}

bool file_table_others_open(const struct file *file)
{
	return file_table_any_open_but(file->engine, file);
}

bool file_has_writers(struct engine *engine, uint64_t ino)
{
	struct shard *shard = shard_of(engine, ino);
	LOCKED(&shard->lock);
	struct file *file = g_hash_table_lookup(shard->by_ino, &ino);
	return file && file->writers && file->open;
}

void file_add_handle(struct file *file, bool write)
{
	struct shard *shard = shard_of(file->engine, file->ino);
	LOCKED(&shard->lock);
	file->references++;
	if (!file->handles++) {
		g_hash_table_add(shard->opened, file);
		file->opened_ns = clock_steady_ns();
	}
	if (write && !file->writers++)
		g_hash_table_add(shard->written, file);
}

void file_remove_handle(struct file *file, bool write)
{
	struct shard *shard = shard_of(file->engine, file->ino);
	lock_take(&shard->lock);
	file->references--; /* The caller has another. */
	if (!--file->handles)
		g_hash_table_remove(shard->opened, file);
	if (write && !--file->writers)
		g_hash_table_remove(shard->written, file);
	lock_release(&shard->lock);

	if (!file->writers)
		file_drop_descriptor(file, true);
	if (!file->handles)
		file_drop_descriptor(file, false);
}

void file_mark_gone(struct file *file)
{
	LOCKED(&shard_of(file->engine, file->ino)->lock);
	file->gone = true;
}
