#include "recover.h"

#include "base/crash.h"
#include "base/log.h"
#include "engine/files/sync.h"
#include "engine/namespace/external.h"
#include "engine/state/content.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "index/chunks.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "lost_and_found.h"
#include "unindexed.h"

#define CHANGES_PER_COMMIT 256

struct recovery {
	struct engine *engine;
	uint64_t synced_stamp, count;
	unsigned drive;
	uint64_t lost_seq; /* The oldest change that was given up. */
	bool keeps_unflushed;
	int result;
	struct error *err;
};

bool recover_find_original(struct engine *engine, const struct inode *inode, const struct content *content,
			   char **ret_key, struct cold_record *ret)
{
	struct content other;
	struct inode owner;
	if (content->cold_key[0] && index_get_cold_record(engine->index, content->cold_key, ret) == 0 &&
	    ret->id == content->id) {
		*ret_key = g_strdup(content->cold_key);
		return true;
	}
	return names_key(engine->index, inode, ret_key) == 0 &&
	       index_get_cold_record(engine->index, *ret_key, ret) == 0 &&
	       S_ISREG(ret->object.attributes.mode) &&
	       (index_get_content(engine->index, ret->id, &other) < 0 ||
		(index_get_inode(engine->index, other.ino, &owner) == 0 && !owner.names));
}

static void recover_restore(struct engine *engine, struct inode *inode, const char *key,
			    struct cold_record *seen)
{
	lost_and_found_point_at_cold(engine, inode, key, seen);
	index_put_inode(engine->index, inode);
	queue_inode(engine, inode);
}

static void recover_unlink(struct engine *engine, struct inode *inode)
{
	struct index *index = engine->index;
	queue_inode(engine, inode);
	struct inode parent;
	struct entry entry;
	while (inode->names && index_get_inode(index, inode->parent, &parent) == 0 &&
	       index_get_entry(index, inode->parent, inode->name, &entry) == 0) {
		names_remove(index, &parent, &entry, inode);
		index_put_inode(index, &parent);
		index_put_inode(index, inode);
		if (index_commit(index, NULL) < 0) /* The next name is found by a scan. */
			return;
	}
}

/* An unflushed content has lost its bytes. */
static void recover_give_up(struct engine *engine, struct content *content)
{
	struct inode inode;
	struct cold_record seen;
	g_autofree char *key = NULL, *name = NULL;
	if (index_get_inode(engine->index, content->ino, &inode) < 0)
		return;
	if (names_key(engine->index, &inode, &name) == 0)
		log_warning("gave up the unflushed changes to %s", name);
	if (inode.names && recover_find_original(engine, &inode, content, &key, &seen)) {
		index_delete_content(engine->index, content);
		recover_restore(engine, &inode, key, &seen);
		return;
	}
	recover_unlink(engine, &inode);
	index_delete_content(engine->index, content);
	index_delete_inode(engine->index, &inode);
}

static void recover_drop_copy(struct engine *engine, struct content *content)
{
	content->copy = (struct copy){COPY_NONE};
	index_put_content(engine->index, content);
}

/* The sweep frees their bytes. The next scan has to see this, so it is committed at once. */
static void recover_drop_chunks(struct recovery *recovery, struct content *content)
{
	struct index *index = recovery->engine->index;
	index_remove_chunks_on(index, content, recovery->drive, recovery->synced_stamp, NULL);
	index_put_content(index, content);
	recovery->result = index_commit(index, recovery->err);
}

static bool recover_step(struct recovery *recovery)
{
	if (++recovery->count % CHANGES_PER_COMMIT == 0 && recovery->result == 0)
		recovery->result = index_commit(recovery->engine->index, recovery->err);
	return recovery->result == 0;
}

static bool recover_note_age(void *arg, uint64_t id)
{
	struct recovery *recovery = arg;
	struct index *index = recovery->engine->index;
	struct content content;
	struct queued queued;
	g_autofree char *key = NULL;
	if (index_get_content(index, id, &content) == 0 && content.copy.drive == recovery->drive &&
	    names_key_of(index, content.ino, &key) == 0) /* With no entry, it is in a moved tree. */
		recovery->lost_seq = MIN(recovery->lost_seq,
					 index_get_queued(index, key, &queued) == 0 ? queued.first_seq : 0);
	return true;
}

/* "Save ckpt2, remove ckpt1": with the one given up, the other stays. So does its directory, not being empty.
 */
static bool recover_undo_removal(void *arg, const char *key, const struct queued *queued)
{
	struct recovery *recovery = arg;
	struct engine *engine = recovery->engine;
	struct inode inode;
	struct content content;
	struct cold_record seen;
	if (queued->seq < recovery->lost_seq || queued->tried || g_str_has_prefix(key, STORE_PRIVATE) ||
	    names_resolve(engine->index, key, &inode) != -ENOENT ||
	    index_get_cold_record(engine->index, key, &seen) < 0 || !S_ISREG(seen.object.attributes.mode) ||
	    (index_get_content(engine->index, seen.id, &content) == 0 &&
	     index_get_inode(engine->index, content.ino, &inode) == 0 && inode.names))
		return true;
	log_warning("%s is not removed after all, as a file written before that was given up", key);
	index_delete_cold_record(engine->index, key);
	index_delete_queued(engine->index, key);
	external_restore(engine, key, &seen.object);
	return recover_step(recovery);
}

static bool recover_forget_resident(void *arg, uint64_t id, uint64_t stamp)
{
	struct recovery *recovery = arg;
	struct content content;
	if (stamp <= recovery->synced_stamp || index_get_content(recovery->engine->index, id, &content) < 0)
		return true;
	if (content.copy.form == COPY_PARTIAL)
		recover_drop_chunks(recovery, &content);
	else if (content_flushed(&content))
		recover_drop_copy(recovery->engine, &content);
	else if (!recovery->keeps_unflushed)
		recover_give_up(recovery->engine, &content);
	return recover_step(recovery);
}

int recover_lost_drive(struct drive *drive, struct error *err)
{
	struct engine *engine = drive->engine;
	struct recovery recovery = {
		.engine = engine, .drive = drive->number, .lost_seq = UINT64_MAX, .err = err};
	TRANSACTION(engine->index);
	TRY(index_scan_unflushed(engine->index, recover_note_age, &recovery));
	TRY(index_scan_queued(engine->index, "", NULL, recover_undo_removal, &recovery));
	recovery.count = 0;
	TRY(index_scan_residents(engine->index, drive->number, 0, recover_forget_resident, &recovery));
	log_info("%s is gone or was wiped; forgot its %" PRIu64 " copies", drive_title(drive).text,
		 recovery.count);
	return recovery.result < 0 ? recovery.result : index_commit(engine->index, err);
}

/* Gives the content an inode of its own. */
static void recover_set_aside(struct engine *engine, const struct inode *from, struct content *content)
{
	struct inode inode;
	names_init_inode(&inode, index_new_id(engine->index), &from->attributes);
	inode.content = content->id;
	content->ino = inode.ino;
	content_lose_cold(content);
	lost_and_found_add(engine, &inode, from->name);
	log_warning(
		"changes to %s were never synced before the power was lost, so they do not replace the cold "
		"copy; they are in " LOST_AND_FOUND "/%s",
		from->name, inode.name);
}

void recover_keep_original(struct engine *engine, const struct inode *from, struct content *content,
			   const char *key, struct cold_record *seen)
{
	struct inode inode;
	names_init_inode(&inode, index_new_id(engine->index), &from->attributes);
	content_lose_cold(content);
	lost_and_found_point_at_cold(engine, &inode, key, seen);
	lost_and_found_add(engine, &inode, from->name);
	log_warning("%s was being rewritten when the power or its disk was lost, and has what reached the "
		    "disk; its "
		    "earlier version is " LOST_AND_FOUND "/%s",
		    from->name, inode.name);
}

static bool recover_unflushed(void *arg, uint64_t id)
{
	struct recovery *recovery = arg;
	struct engine *engine = recovery->engine;
	struct content content;
	struct inode inode;
	if (index_get_content(engine->index, id, &content) < 0 ||
	    index_get_inode(engine->index, content.ino, &inode) < 0 || !inode.names ||
	    (!content.open && sync_covers(engine, &content.copy)))
		return true;

	struct stat copy;
	int r = local_stat(content_local(engine, &content), content_copy_name(&content), &copy);
	if (r < 0 && r != -ENOENT) {
		recovery->result =
			error_sys(recovery->err, r, "cannot read %s", content_local(engine, &content)->path);
		return false;
	}
	if (r < 0) {
		recover_give_up(engine, &content);
		return recover_step(recovery);
	}

	if (content.copy.form == COPY_FRAMES)
		return true; /* Nothing wrote to them, and their own checksums show any damage (I5). */

	struct cold_record seen;
	g_autofree char *key = NULL;
	bool replaces = recover_find_original(engine, &inode, &content, &key, &seen);
	enum content_fate fate = content_judge_power_loss(&content, &copy, replaces);
	if (fate == FATE_KEPT_WITH_OLD)
		recover_keep_original(engine, &inode, &content, key, &seen);
	if (fate == FATE_SET_ASIDE) {
		recover_set_aside(engine, &inode, &content);
		recover_restore(engine, &inode, key, &seen);
	}
	if (fate == FATE_UNTOUCHED)
		content_abandon_write(&content);
	else
		content_resume_write(&content, &copy);
	index_put_content(engine->index, &content);
	return recover_step(recovery);
}

static int recover_indexed(struct engine *engine, struct error *err)
{
	struct recovery recovery = {.engine = engine, .keeps_unflushed = true, .err = err};
	TRANSACTION(engine->index);
	TRY(index_scan_unflushed(engine->index, recover_unflushed, &recovery));
	TRY(recovery.result < 0 ? recovery.result : index_commit(engine->index, err));
	CRASH_POINT("recover.unflushed");
	FOR_EACH_DRIVE (drive, engine) {
		recovery.drive = drive->number;
		recovery.synced_stamp = sync_stamp(drive);
		TRY(index_scan_residents(engine->index, drive->number, 0, recover_forget_resident,
					 &recovery));
		TRY(recovery.result);
	}
	log_info("recovered from a power loss; %" PRIu64 " copies were not known to be on disk",
		 recovery.count);
	return recovery.result < 0 ? recovery.result : index_commit(engine->index, err);
}

/* A file on the drive with a higher id, which the index lacks, was never recorded. */
static uint64_t recover_last_known_id(const struct drive *drive)
{
	return MAX(MAX(sync_stamp(drive), index_totals(drive->engine->index).deleted_id_max), 1);
}

int recover_absent_drive(struct drive *drive, struct drive_record *record, struct error *err)
{
	struct engine *engine = drive->engine;
	struct recovery recovery = {.engine = engine,
				    .synced_stamp = sync_stamp(drive),
				    .drive = drive->number,
				    .keeps_unflushed = true,
				    .err = err};
	record->unsearched_id = record->unsearched_id ?: recover_last_known_id(drive);
	TRANSACTION(engine->index);
	TRY(index_scan_residents(engine->index, drive->number, 0, recover_forget_resident, &recovery));
	return recovery.result < 0 ? recovery.result : index_commit(engine->index, err);
}

int recover_returned_drive(struct drive *drive, struct error *err)
{
	struct index *index = drive->engine->index;
	struct meta meta;
	TRY(index_get_meta(index, &meta));
	uint64_t after_ids[DRIVES_MAX] = {0};
	after_ids[drive->number] = meta.drives[drive->number].unsearched_id;
	if (!after_ids[drive->number])
		return 0;
	/* The mount has gone on since, so their names may mean something else by now. */
	TRY(unindexed_recover_created(drive->engine, after_ids, false, err));
	TRANSACTION(index);
	TRY(index_get_meta(index, &meta));
	meta.drives[drive->number].unsearched_id = 0;
	index_put_meta(index, &meta);
	return index_commit(index, err);
}

int recover_power_loss(struct engine *engine, struct error *err)
{
	uint64_t after_ids[DRIVES_MAX] = {0};
	FOR_EACH_DRIVE (drive, engine)
		if (drive->disk)
			after_ids[drive->number] = recover_last_known_id(drive);
	/* First, as giving a file up raises the bound on what counts as new. */
	TRY(unindexed_recover_created(engine, after_ids, true, err));
	return recover_indexed(engine, err);
}

static bool recover_mark_synced(void *arg, uint64_t id)
{
	struct recovery *recovery = arg;
	struct content content;
	if (index_get_content(recovery->engine->index, id, &content) < 0 || !content.open ||
	    content.fsynced || sync_stamp(content_drive(recovery->engine, &content)) < recovery->synced_stamp)
		return true;
	content_note_fsynced(&content);
	index_put_content(recovery->engine->index, &content);
	return recover_step(recovery);
}

int recover_note_synced(struct engine *engine, uint64_t stamp, struct error *err)
{
	struct recovery recovery = {.engine = engine, .synced_stamp = stamp, .err = err};
	TRANSACTION(engine->index);
	TRY(index_scan_unflushed(engine->index, recover_mark_synced, &recovery));
	return recovery.result < 0 ? recovery.result : index_commit(engine->index, err);
}
