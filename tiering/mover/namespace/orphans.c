/* Inodes with no name left. */
#include "base/log.h"
#include "mover/reading/files.h"
#include "mover/reading/stream.h"
#include "mover/upkeep.h"
#include "mover/writeback/queue.h"

void orphans_add(struct tiers *tiers, uint64_t ino)
{
	LOCKED(&tiers->files->lock);
	g_hash_table_add(tiers->files->orphans, g_memdup2(&ino, sizeof(ino)));
}

bool orphans_any(struct tiers *tiers)
{
	LOCKED(&tiers->files->lock);
	return g_hash_table_size(tiers->files->orphans);
}

static bool orphans_has(struct tiers *tiers, uint64_t ino)
{
	LOCKED(&tiers->files->lock);
	return g_hash_table_contains(tiers->files->orphans, &ino);
}

/* Leaves in `content` what was deleted. */
static int orphans_delete(struct tiers *tiers, uint64_t ino, struct content *content, struct error *err)
{
	TRANSACTION(tiers->index);
	struct inode inode;
	if (index_get_inode(tiers->index, ino, &inode) == 0 && !inode.names) {
		if (inode.content && index_get_content(tiers->index, inode.content, content) == 0) {
			queue_leave_cold_key(tiers, content);
			index_delete_content(tiers->index, content);
		}
		index_delete_inode(tiers->index, &inode);
	}
	TRY(index_commit(tiers->index, err));
	LOCKED(&tiers->files->lock);
	g_hash_table_remove(tiers->files->orphans, &ino);
	return 0;
}

static int orphans_reap_file(struct file *file, struct error *err)
{
	LOCKED(&file->lock);
	if (file->handles)
		return 0;
	struct content content = {0};
	TRY(orphans_delete(file->tiers, file->ino, &content, err));
	if (!content.id)
		return 0;

	stream_abandon(file);
	file_release_copy(file);
	file->plain = file->compressed = false;
	file->write_opens++; /* Stops an upload. */
	if (content.copy.form != COPY_NONE)
		upkeep_discard(file->tiers, &content);
	LOCKED(&file->tiers->files->lock);
	file->gone = true;
	return 0;
}

void orphans_reap(struct tiers *tiers, uint64_t ino)
{
	if (!orphans_has(tiers, ino))
		return;
	struct error err = {""};
	struct content none;
	AUTO_FILE struct file *file = NULL;
	int r = files_get(tiers, ino, &file);
	if (r == 0)
		r = orphans_reap_file(file, &err);
	else if (r == -ESTALE)
		r = orphans_delete(tiers, ino, &none, &err);
	if (r < 0)
		log_warning("cannot free a removed file until the next mount: %s", err.text);
}

static bool orphans_inherit(void *arg, uint64_t ino)
{
	struct tiers *tiers = arg;
	orphans_add(tiers, ino);
	if (!tiers->hooks.remembers || !tiers->hooks.remembers(tiers->hooks.arg, ino))
		orphans_reap(tiers, ino);
	return true;
}

void orphans_load(struct tiers *tiers)
{
	index_scan_orphans(tiers->index, orphans_inherit, tiers);
}
