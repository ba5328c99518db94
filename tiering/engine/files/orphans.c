#include "orphans.h"

#include "base/log.h"
#include "chunk_map.h"
#include "engine/state/cold_record.h"
#include "engine/state/freshness.h"
#include "engine/state/queue.h"
#include "file.h"
#include "file_table.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "trash.h"

struct orphans {
	struct lock lock;
	GHashTable *inodes;
};

struct orphans *orphans_new(void)
{
	struct orphans *orphans = g_new0(struct orphans, 1);
	orphans->lock = LOCK_OF_RANK(RANK_LEAF);
	orphans->inodes = g_hash_table_new(NULL, NULL);
	return orphans;
}

void orphans_free(struct orphans *orphans)
{
	g_hash_table_unref(orphans->inodes);
	g_free(orphans);
}

void orphans_add(struct engine *engine, uint64_t ino)
{
	LOCKED(&engine->orphans->lock);
	g_hash_table_add(engine->orphans->inodes, GSIZE_TO_POINTER(ino));
}

void orphans_remove(struct engine *engine, uint64_t ino)
{
	LOCKED(&engine->orphans->lock);
	g_hash_table_remove(engine->orphans->inodes, GSIZE_TO_POINTER(ino));
}

bool orphans_any(struct engine *engine)
{
	LOCKED(&engine->orphans->lock);
	return g_hash_table_size(engine->orphans->inodes);
}

static bool orphans_has(struct engine *engine, uint64_t ino)
{
	LOCKED(&engine->orphans->lock);
	return g_hash_table_contains(engine->orphans->inodes, GSIZE_TO_POINTER(ino));
}

/* Leaves in `content` what was deleted. */
static int orphans_delete(struct engine *engine, uint64_t ino, struct content *content, struct error *err)
{
	TRANSACTION(engine->index);
	struct inode inode;
	if (index_get_inode(engine->index, ino, &inode) == 0 && !inode.names) {
		if (inode.content && index_get_content(engine->index, inode.content, content) == 0) {
			cold_record_keep_checksum(engine, content);
			queue_leave_cold_key(engine, content);
			index_delete_content(engine->index, content);
		}
		index_delete_inode(engine->index, &inode);
		if (S_ISDIR(inode.attributes.mode))
			freshness_forget(engine->freshness, ino);
	}
	TRY(index_commit(engine->index, err));
	orphans_remove(engine, ino);
	return 0;
}

static int orphans_reap_file(struct file *file, struct error *err)
{
	LOCKED(&file->lock);
	if (file->handles)
		return 0;
	struct content content = {0};
	TRY(orphans_delete(file->engine, file->ino, &content, err));
	if (!content.id)
		return 0;

	chunk_map_note_content(file, NULL);
	file_release_copy(file);
	file->plain = file->compressed = false;
	file->write_opens++; /* Stops an upload. */
	if (content.copy.form != COPY_NONE)
		trash_discard(file->engine, &content);
	file_mark_gone(file);
	return 0;
}

void orphans_reap(struct engine *engine, uint64_t ino)
{
	if (!orphans_has(engine, ino))
		return;
	struct error err = {""};
	struct content none;
	AUTO_FILE struct file *file = NULL;
	int r = file_get(engine, ino, &file);
	if (r == 0)
		r = orphans_reap_file(file, &err);
	else if (r == -ESTALE)
		r = orphans_delete(engine, ino, &none, &err);
	if (r < 0)
		log_warning("cannot free a removed file until the next mount: %s", err.text);
}

static bool orphans_inherit(void *arg, uint64_t ino)
{
	struct engine *engine = arg;
	orphans_add(engine, ino);
	if (!engine->hooks.remembers || !engine->hooks.remembers(engine->hooks.arg, ino))
		orphans_reap(engine, ino);
	return true;
}

void orphans_load(struct engine *engine)
{
	index_scan_orphans(engine->index, orphans_inherit, engine);
}

const char *orphans_lost_key(const struct inode *inode)
{
	return !inode->names && inode->text[0] ? inode->text : NULL;
}

bool orphans_include(struct file *file)
{
	return orphans_has(file->engine, file->ino) || file->gone;
}
