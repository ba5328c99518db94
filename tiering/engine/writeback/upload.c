#include "upload.h"

#include "append.h"
#include "base/crash.h"
#include "base/key.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/files/copy.h"
#include "engine/files/copy_checksum.h"
#include "engine/files/durability.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/orphans.h"
#include "engine/files/sync.h"
#include "engine/files/writing.h"
#include "engine/namespace/certainty.h"
#include "engine/namespace/external_check.h"
#include "engine/placement/compress.h"
#include "engine/placement/move.h"
#include "engine/state/claim.h"
#include "engine/state/cold_record.h"
#include "engine/state/content.h"
#include "engine/state/flushes.h"
#include "engine/state/live_policy.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/queue_status.h"
#include "engine/state/shared_scope.h"
#include "engine/versions/kept.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "store/checksum.h"
#include "tree_expand.h"
#include "tree_rename.h"

#include <fcntl.h>

/* From this size, an upload to a bucket has enough parts to go on while the copy is synced. */
#define SYNC_BESIDE_BYTES_MIN (UINT64_C(32) << 20)

struct upload {
	struct task *task;
	struct inode inode;
	struct content content;
	struct file *file;
	unsigned write_opens;
	bool has_seen, snapshot;
	bool just_sealed;
	bool changed_parent, only_times;
	bool checkpointed; /* A snapshot that has a generation: see writing_checkpoint(). */
	struct cold_record seen, result;
	struct cold_record earlier; /* The inode's own object, if `former` has one. */
	struct store_former former;
	struct kept_check kept;
	struct append append;
	atomic_bool sync_owed;
	atomic_int sync_result;
	struct error sync_err;
};

/* A key needs its parent to be there, and its twin of the other kind to be gone. */
static int upload_clear_way(struct task *task)
{
	struct engine *engine = task->engine;
	g_autofree char *parent = key_parent(task->key);
	g_autofree char *twin = key_twin(task->key);
	struct cold_record seen;
	bool needs_parent = parent[0] && index_get_cold_record(engine->index, parent, &seen) < 0;
	if (!needs_parent && index_get_cold_record(engine->index, twin, &seen) == -ENOENT)
		return 0;
	TRANSACTION(engine->index);
	queue_force(engine, needs_parent ? parent : twin, !needs_parent);
	TRY(index_commit(engine->index, &task->err));
	return DEFERRED;
}

static bool upload_proceed(void *arg, uint64_t sent_bytes)
{
	struct upload *upload = arg;
	flushes_note_sent(upload->task->engine->queue, upload->task->key, sent_bytes);
	/* The object becomes visible only after every sender has finished, and so after this one (I8). */
	if (atomic_exchange(&upload->sync_owed, false))
		upload->sync_result = durability_sync(upload->file, &upload->sync_err);
	if (upload->sync_result < 0 || (upload->file && orphans_include(upload->file)))
		return false;
	if (!sent_bytes && upload->has_seen &&
	    !kept_still_secure(upload->task->engine, upload->task->key, &upload->kept))
		return false;
	if (!sent_bytes && upload->task->only_appended && upload->snapshot &&
	    !append_still_holds(&upload->append))
		return false;
	return !upload->file || upload->snapshot || upload->file->write_opens == upload->write_opens; /* I3 */
}

static bool upload_attributes_match(const struct upload *upload)
{
	return attributes_equal(&upload->inode.attributes, &upload->seen.object.attributes);
}

/* Has the change build on the inode's object under `key`, if that is what was seen there. */
static bool upload_set_former(struct upload *upload, const char *key)
{
	struct task *task = upload->task;
	struct index *index = task->engine->index;
	if (!*key || index_get_cold_record(index, key, &upload->earlier) < 0 ||
	    (upload->earlier.id != upload->result.id && !key_is_directory(key)))
		return false;
	/* After a try that was not recorded, what has changed there may be this node's own doing. But the try
	 * that held bytes aside kept what others had changed. */
	struct queued other;
	bool tried = g_str_equal(key, task->key)
			     ? task->queued.tried
			     : !g_str_has_prefix(key, HELD_PREFIX) &&
				       index_get_queued(index, key, &other) == 0 && other.tried;
	upload->former = (struct store_former){key, &upload->earlier.object,
					       .merge = !tried || upload->inode.attributes.defaulted};
	return true;
}

static struct store_former *upload_find_former(struct upload *upload, const char *from)
{
	const char *key = upload->task->key;
	if (S_ISLNK(upload->inode.attributes.mode))
		return NULL;
	if (upload_set_former(upload, from ?: key) ||
	    (!from && upload_set_former(upload, upload->content.cold_key)))
		return &upload->former;
	if (!key_is_directory(key))
		return NULL;
	/* If another node has made the directory first, it is theirs, as it would be on one disk. */
	upload->earlier.object.attributes = upload->inode.attributes;
	upload->former =
		(struct store_former){key, &upload->earlier.object, .merge = !upload->task->queued.tried,
				      .mode_set = upload->inode.mode_set, .gid_set = upload->inode.gid_set};
	return &upload->former;
}

static bool upload_bytes_have_moved(const struct upload *upload)
{
	struct content now;
	return upload->file &&
	       index_get_content(upload->task->engine->index, upload->content.id, &now) == 0 &&
	       !g_str_equal(now.cold_key, upload->content.cold_key);
}

/* Sends bytes from `source`, or has the store copy them from the key `from`. */
static int upload_send(struct upload *upload, const struct store_source *source, const char *from)
{
	struct task *task = upload->task;
	struct engine *engine = task->engine;
	struct store *store = engine->store;
	struct write_id write_id =
		cold_record_write_id(engine, task->key, upload->result.id, upload->result.generation);
	struct rule_result rule_result = live_policy_for_inode(
		engine, upload->inode.ino, upload->file ? RULE_BIT(RULE_STORAGE_CLASS) : 0);
	struct store_change change = {
		.key = task->key,
		.attributes = upload->inode.attributes,
		.write_id = write_id.text,
		.storage_class =
			rule_result.settings.storage_class[0] ? rule_result.settings.storage_class : NULL,
		.expected = upload->has_seen ? &upload->seen.object : NULL,
		.proceed = upload_proceed,
		.arg = upload,
		.contended = consistency_of(engine, task->key),
		.only_times = upload->only_times,
	};
	if (upload->has_seen) {
		TRY(kept_secure(engine, task->key, &upload->seen.object, &upload->kept, &task->err));
		TRY(reconcile_preserve_source(task, &upload->seen, upload->inode.content, false));
	}
	/* Decided once: a link that the index did not expect would look like an outside change. */
	struct inode there;
	bool moving = from &&
		      (names_resolve(engine->index, from, &there) < 0 || there.content != upload->result.id);
	if (moving)
		TRY(cold_record_expect_link(engine, from, &task->err));
	upload->changed_parent = !upload->has_seen || !key_is_directory(task->key);
	change.former = upload_find_former(upload, from);
	if (change.former && !change.former->merge && upload_bytes_have_moved(upload))
		return OUTDATED; /* That try is another file's, which is taking their place. */
	TRY(reconcile_commit_to(&task, 1, &task->err));
	CRASH_POINT("upload.ready");
	if (!from)
		return health_note_cold(
			engine, store->ops->put(store, &change, source, &upload->result.object, &task->err),
			&task->err);

	struct cold_record origin;
	if (index_get_cold_record(engine->index, from, &origin) < 0 || origin.id != upload->result.id ||
	    origin.generation != upload->result.generation)
		return OUTDATED; /* Its bytes have just moved. */
	int r = store->ops->copy(store, &change, from, &origin.object, moving, &upload->result.object,
				 &task->err);
	if (r == -ESTALE && claim_is_in_tree(engine, from))
		return NOT_YET; /* Its directory is being renamed. */
	if (r == -ESTALE && strcmp(from, task->key) != 0) {
		if (!claim_try(engine, from))
			return NOT_YET; /* Its removal is looking at it. */
		external_check(engine, from, &(struct error){""});
		claim_release(engine, from);
	}
	return health_note_cold(engine, r, &task->err);
}

static int upload_directory(struct upload *upload)
{
	upload->result.id = upload->inode.ino;
	struct engine *engine = upload->task->engine;
	const struct object *seen = &upload->seen.object;
	/* A directory that exists only through what is in it would vanish with the last of that. */
	bool stands = upload->has_seen &&
		      (seen->version[0] || names_any_cold_key(engine->index, upload->task->key));
	/* If it has no marker, or after a try that was not recorded, this node may have removed it itself. */
	upload->only_times = upload->has_seen && seen->version[0] && !upload->task->queued.tried &&
			     upload->seen.id == upload->inode.ino &&
			     attributes_grant_alike(&upload->inode.attributes, &seen->attributes);
	/* The mtime of a real one moves with each upload into it. */
	if (!stands || !upload_attributes_match(upload) || !engine->store->remote) {
		int r = upload_send(upload, &(struct store_source){.fd = -1}, NULL);
		/* Credentials may reach what is in a directory, and not the directory itself. */
		if (r != -EACCES || !stands ||
		    !attributes_grant_alike(&upload->inode.attributes, &seen->attributes))
			return r;
	}
	upload->result = upload->seen;
	return 0;
}

static int upload_symlink(struct upload *upload)
{
	upload->result.id = upload->inode.ino;
	if (upload->has_seen && upload->seen.id == upload->inode.ino &&
	    S_ISLNK(upload->seen.object.attributes.mode) && upload_attributes_match(upload)) {
		upload->result = upload->seen;
		return 0;
	}
	upload->task->link = cold_record_link_mark(upload->inode.text);
	return upload_send(upload, &(struct store_source){.fd = -1, .target = upload->inode.text}, NULL);
}

/* Seals the file if it can, and reads its state under its lock. */
static int upload_read_file(struct upload *upload)
{
	struct task *task = upload->task;
	struct engine *engine = task->engine;
	lock_take(&upload->file->lock);
	upload->just_sealed = upload->file->open;
	lock_release(&upload->file->lock);
	int r = writing_seal(upload->file, &task->err);
	if (r < 0 && r != STILL_WRITTEN)
		return r == -ESTALE ? OUTDATED : r;
	if (r == STILL_WRITTEN && task->snapshot && consistency_of(engine, task->key)) {
		upload->write_opens = upload->file->write_opens;
		r = writing_checkpoint(upload->file, &upload->inode, &upload->content, &task->err);
		upload->snapshot = upload->checkpointed = r == 0;
		if (r != OUTDATED)
			return r == -ESTALE ? OUTDATED : r;
	}

	LOCKED(&upload->file->lock);
	upload->write_opens = upload->file->write_opens;
	if (index_get_inode(engine->index, upload->file->ino, &upload->inode) < 0 ||
	    index_get_content(engine->index, upload->file->content, &upload->content) < 0)
		return OUTDATED;
	writing_look(engine, &upload->inode, &upload->content);
	upload->snapshot = upload->content.open;
	return upload->snapshot && !task->snapshot ? STILL_WRITTEN : 0;
}

static bool upload_keep_reading(void *arg, uint64_t chunk_bytes)
{
	struct upload *upload = arg;
	return !upload->task->engine->stopping && upload->file->write_opens == upload->write_opens &&
	       !orphans_include(upload->file);
}

/* A copy that has waited, perhaps through a long outage, must not replace a good object with rot. */
static int upload_verify(struct upload *upload, int fd)
{
	struct task *task = upload->task;
	const struct content *content = &upload->content;
	struct checksum sum;
	if (upload->just_sealed || content->open || !content->summed)
		return 0;
	if (health_is_failing(task->engine, TIER_COLD, NULL)) /* Or each probe would read it all. */
		TRY(health_check_cold(task->engine, &task->err));
	int r = copy_checksum(task->engine, content, fd, upload_keep_reading, upload, &sum, &task->err);
	if (!upload_keep_reading(upload, 0))
		return -ECANCELED;
	if (r == 0 && checksum_equal(&sum, &content->sum))
		return 0;
	return error_set(&task->err, -EIO,
			 "its only copy is damaged (%s); remove the file, or write it again",
			 r < 0 ? task->err.text : "it does not match its checksum");
}

static bool upload_was_overtaken(struct upload *upload)
{
	struct content now = upload->content;
	writing_look(upload->task->engine, &upload->inode, &now);
	return !writing_look_alike(&now, &upload->content);
}

static int upload_send_file(struct upload *upload, int fd)
{
	struct task *task = upload->task;
	struct store_source source = {fd, upload->content.size_bytes};
	AUTO(append_end) struct append *append = &upload->append;
	TRY(append_begin(append, upload->file, &upload->content, &source, &task->err));
	if (task->only_appended && upload->snapshot && !source.prefix)
		return NOT_YET; /* The timer now knows better. */
	int r = upload_send(upload, &source, NULL);
	if (upload->sync_result < 0) {
		task->err = upload->sync_err;
		bool outdated = upload->file->write_opens != upload->write_opens;
		return outdated || upload->sync_result == -ESTALE ? OUTDATED : upload->sync_result;
	}
	TRY(r);
	task->engine->tier[TIER_COLD].written_bytes += append_note_sent(append, &source, &upload->result);
	return 0;
}

static int upload_file(struct upload *upload)
{
	struct task *task = upload->task;
	const struct content *content = &upload->content;
	upload->result.id = content->id;
	upload->result.generation = content_upload_generation(content, upload->checkpointed);

	if (upload->result.generation != GENERATION_SNAPSHOT && upload->has_seen &&
	    upload->seen.id == content->id && upload->seen.generation == upload->result.generation) {
		if (!upload_attributes_match(upload))
			return upload_send(upload, NULL, task->key);
		upload->result = upload->seen;
		return 0;
	}
	if (content_flushed(content))
		return upload_send(upload, NULL, content->cold_key);

	/* Frames become the only copy when the key that they were read from changes outside. */
	if (content->copy.form == COPY_FRAMES) {
		TRY(move_expand(upload->file, &task->err));
		return OUTDATED;
	}
	if (content->open && !upload->checkpointed)
		upload->result.generation = GENERATION_SNAPSHOT;
	upload->sync_owed = task->engine->store->remote && content->size_bytes >= SYNC_BESIDE_BYTES_MIN &&
			    !content->open && !content->fsynced &&
			    !sync_covers(task->engine, &content->copy) &&
			    !consistency_of(task->engine, task->key);
	/* After a power loss, unsynced bytes give way to the cold file, which this is about to replace. */
	if (upload->has_seen && !content->fsynced && !upload->sync_owed &&
	    (content->open || !sync_covers(task->engine, &content->copy))) {
		int r = durability_sync(upload->file, &task->err);
		if (r < 0)
			return upload->file->write_opens != upload->write_opens || r == -ESTALE ? OUTDATED
												: r;
	}
	AUTO_CLOSE int fd =
		local_open_copy(content_local(task->engine, content), content_copy_name(content), O_RDONLY);
	if (fd < 0 && upload->file->write_opens != upload->write_opens)
		return OUTDATED; /* It has just been replaced or removed. */
	if (fd < 0)
		return health_local_error(content_drive(task->engine, content), fd == -ENOENT ? -EIO : fd,
					  "read unflushed data", &task->err);
	TRY(upload_verify(upload, fd));
	/* From now on there is a cold version to go back to, which its passthrough writers cannot be told. */
	if (content->open && !upload->has_seen)
		TRY(durability_promise(upload->file, &task->err));
	/* The power may fail before the index has recorded the upload. Recovery must then find the copy
	 * whole, and not send what is left of it. */
	if (content->open ||
	    (!content->fsynced && !upload->sync_owed && !sync_covers(task->engine, &content->copy))) {
		int r = durability_sync_copy(upload->file, &task->err);
		if (r < 0)
			return upload->file->write_opens == upload->write_opens ? r : OUTDATED;
	}
	TRY(upload_send_file(upload, fd));
	if (upload->checkpointed && upload_was_overtaken(upload))
		upload->result.generation = GENERATION_SNAPSHOT;
	return 0;
}

static void upload_label(struct file *file)
{
	LOCKED(&file->lock);
	if (copy_relabel_flushed(file) && file->plain)
		compress_soon(file);
}

static int upload_record(struct upload *upload)
{
	struct engine *engine = upload->task->engine;
	CRASH_POINT("upload.sent");
	{
		TRANSACTION(engine->index);
		cold_record_store(engine, upload->task->key, &upload->result);
		struct inode now;
		if (upload->former.changed && index_get_inode(engine->index, upload->inode.ino, &now) == 0)
			certainty_take_over(engine, &now, &upload->earlier.object.attributes,
					    &upload->former.now);
		/* A tree that moved meanwhile queued the keys that were seen in it, and this was not yet one.
		 */
		if (names_resolve(engine->index, upload->task->key, &now) < 0 || now.ino != upload->inode.ino)
			queue_key(engine, upload->task->key);
		reconcile_dequeue(upload->task, upload->snapshot);
		if (upload->changed_parent)
			queue_parent_mtime(engine, upload->task->key, &upload->task->queued);
		TRY(index_commit(engine->index, &upload->task->err));
		queue_note_flushed(engine);
	}
	CRASH_POINT("upload.recorded");
	if (upload->file)
		upload_label(upload->file);
	return 0;
}

/* Finds out what stood in the way. */
static int upload_explain(struct task *task, int result)
{
	if (result == -ECANCELED && !task->engine->stopping)
		return STILL_WRITTEN;
	if (result != -ESTALE && result != -ENOTDIR && result != -EISDIR && result != -EEXIST)
		return result;
	g_autofree char *twin = key_twin(task->key);
	g_autofree char *parent = key_parent(task->key);
	struct error ignored;
	bool found = external_check(task->engine, task->key, &ignored) > 0 ||
		     external_check_if_free(task->engine, twin) ||
		     (parent[0] && external_check_if_free(task->engine, parent));
	return found ? OUTDATED : result;
}

int upload_run(struct task *task)
{
	struct engine *engine = task->engine;
	TRY(tree_rename_settle(task));
	int r = reconcile_prepare(task);
	if (r < 0)
		return r == -ENOENT ? 0 : r;

	g_autofree struct upload *upload = g_new0(struct upload, 1);
	upload->task = task;
	r = names_resolve(engine->index, task->key, &upload->inode);
	if (r < 0 && r != -ENOENT)
		return error_sys(&task->err, r, "cannot read the index");
	if (task->queued.tree)
		return tree_expand(task, r == 0 ? &upload->inode : NULL);
	if (r < 0)
		return 0; /* It has become a removal. */

	AUTO_FILE struct file *file = NULL;
	if (upload->inode.content) {
		if (file_get(engine, upload->inode.ino, &file) < 0)
			return OUTDATED;
		upload->file = file;
		TRY(upload_read_file(upload));
	}
	TRY(upload_clear_way(task));
	r = index_get_cold_record(engine->index, task->key, &upload->seen);
	if (r == -EIO)
		return error_sys(&task->err, r, "cannot read the index");
	upload->has_seen = r == 0;

	r = file                          ? upload_file(upload)
	    : key_is_directory(task->key) ? upload_directory(upload)
					  : upload_symlink(upload);
	return r < 0 ? upload_explain(task, r) : upload_record(upload);
}
