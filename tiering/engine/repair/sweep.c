#include "sweep.h"

#include "base/log.h"
#include "engine/core/health.h"
#include "engine/core/work.h"
#include "engine/files/copy_checksum.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/partial.h"
#include "engine/files/stream_table.h"
#include "engine/files/sync.h"
#include "engine/namespace/certainty.h"
#include "engine/namespace/listing.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "store/checksum.h"

#include <fcntl.h>
#include <ftw.h>

struct sweep {
	struct engine *engine;
	struct drive *drive;
	struct local *local;
	uint64_t count;
	bool unfinished;
};

static bool sweep_visit_copy(void *arg, struct local_name name)
{
	struct sweep *sweep = arg;
	struct engine *engine = sweep->engine;
	struct content content;
	if (name.serial >= engine->first_id)
		return true;
	int r = index_get_content(engine->index, name.content, &content);
	bool named = r == 0 && content.copy.form != COPY_NONE && content.copy.serial == name.serial;
	AUTO_FILE struct file *file = NULL;
	if (named && content.copy.form == COPY_PARTIAL && file_get(engine, content.ino, &file) == 0)
		partial_drop(file, sweep->drive, UINT64_MAX, &(struct error){""});
	named = named &&
		(content.copy.form == COPY_PARTIAL || copy_is_on(&content.copy, sweep->drive->number));
	/* I8: the change that left it unnamed may be only a moment old. */
	if (r != -EIO && !named && index_sync_all(engine->index, NULL) == 0)
		local_remove(sweep->local, name);
	return !engine->stopping;
}

static int sweep_unnamed(struct engine *engine, struct error *err)
{
	struct meta meta;
	TRY(index_get_meta(engine->index, &meta));
	if (!meta.needs_sweep)
		return 0;
	bool skipped = false;
	FOR_EACH_DRIVE (drive, engine) {
		if (health_drive_is_failing(drive, NULL)) {
			skipped = true;
			continue;
		}
		struct sweep sweep = {engine, drive, drive->local};
		int r = local_scan(sweep.local, sweep_visit_copy, &sweep);
		if (r < 0 || engine->stopping)
			return r < 0 ? health_local_error(drive, r, "list the copies", err) : 0;
	}
	TRANSACTION(engine->index);
	TRY(index_get_meta(engine->index, &meta));
	meta.needs_sweep = skipped;
	index_put_meta(engine->index, &meta);
	return index_commit(engine->index, err);
}

static bool sweep_is_wanted(struct engine *engine, const struct content *content,
			    const struct local_label *label, const struct stat *copy)
{
	g_autofree char *stem = store_version_stem(engine->store, content->cold_version);
	return content->copy.form == COPY_NONE && content_flushed(content) &&
	       (label->compressed || content->size_bytes == (uint64_t)copy->st_size) &&
	       (local_version_hash(content->cold_version) == label->version_hash ||
		local_version_hash(stem) == label->version_hash);
}

static int sweep_adopt(struct sweep *sweep, struct file *file, struct local_name name,
		       const struct local_label *label, const struct stat *copy)
{
	struct engine *engine = sweep->engine;
	struct content content;
	LOCKED(&file->lock);
	if (file->handles || stream_is_active(file))
		return -EBUSY;
	struct local_name new_name = {file->content, engine_new_id(engine)};
	TRY(local_move(sweep->local, name, sweep->drive->local, new_name));

	TRANSACTION(engine->index);
	int r = index_get_content(engine->index, file->content, &content);
	if (r == 0 && sweep_is_wanted(engine, &content, label, copy)) {
		content.copy = (struct copy){label->compressed ? COPY_FRAMES : COPY_PLAIN,
					     sweep->drive->number,
					     new_name.serial,
					     index_new_id(engine->index),
					     local_disk_bytes((uint64_t)copy->st_size),
					     0};
		content.sum = label->sum;
		content.summed = true;
		index_put_content(engine->index, &content);
		/* No fetch will bring its attributes now (I10). */
		struct inode inode;
		if (index_get_inode(engine->index, content.ino, &inode) == 0 &&
		    !certainty_is_full(engine, &inode))
			certainty_doubt_inode(engine, &inode);
		if (index_commit(engine->index, NULL) == 0) {
			file_note_content(file, &content);
			sync_note_needed(engine);
			return 0;
		}
	}
	local_remove(sweep->drive->local, new_name);
	return -ESTALE;
}

/* Adopts a stray if it is, byte for byte, what the cold tier still has under its key. */
static int sweep_try_stray(struct sweep *sweep, struct local_name name)
{
	struct engine *engine = sweep->engine;
	struct local_label label;
	struct stat copy;
	struct cold_record seen;
	struct content content;
	struct checksum sum;
	struct error err;
	AUTO_CLOSE int fd = local_open_copy(sweep->local, name, O_RDONLY);
	if (fd < 0 || fstat(fd, &copy) < 0 || local_get_label(fd, &label) < 0 || !label.flushed ||
	    !label.key[0])
		return -ESTALE;
	sweep->unfinished = listing_ensure_above(engine, label.key, &err) < 0;
	if (sweep->unfinished || index_get_cold_record(engine->index, label.key, &seen) < 0 ||
	    index_get_content(engine->index, seen.id, &content) < 0 ||
	    !sweep_is_wanted(engine, &content, &label, &copy))
		return -ESTALE;

	content.copy.form = label.compressed ? COPY_FRAMES : COPY_PLAIN;
	AUTO_FILE struct file *file = NULL;
	if (copy_checksum(engine, &content, fd, NULL, NULL, &sum, &err) < 0 ||
	    !checksum_equal(&sum, &label.sum) || file_get(engine, content.ino, &file) < 0)
		return -ESTALE;
	return sweep_adopt(sweep, file, name, &label,
			   &copy); /* The tick evicts if that overfills the tier. */
}

/* Unflushed data is for `tierfs recover`, unless it has been given up. */
static bool sweep_must_keep(struct sweep *sweep, struct local_name name)
{
	struct local_label label;
	AUTO_CLOSE int fd = local_open_copy(sweep->local, name, O_RDONLY);
	return !sweep->engine->config->discard_unflushed && (fd < 0 || local_may_be_unflushed(fd, &label));
}

static bool sweep_visit_stray(void *arg, struct local_name name)
{
	struct sweep *sweep = arg;
	if (sweep_try_stray(sweep, name) == 0)
		sweep->count++;
	else if (!sweep->unfinished && !sweep_must_keep(sweep, name))
		local_remove(sweep->local, name);
	sweep->unfinished |= sweep->engine->stopping;
	return !sweep->unfinished;
}

static int sweep_remove_folder(const char *path, const struct stat *status, int type, struct FTW *place)
{
	rmdir(path);
	return 0;
}

static int sweep_strays(struct drive *drive, struct error *err)
{
	const char *path = drive->path;
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	for (const char *name; directory && (name = g_dir_read_name(directory));) {
		struct sweep sweep = {drive->engine, drive};
		if (!g_str_has_prefix(name, RECOVER_STRAYS "-"))
			continue;
		TRY(local_open(path, name, &sweep.local, err));
		local_scan(sweep.local, sweep_visit_stray, &sweep);
		nftw(sweep.local->path, sweep_remove_folder, 4, FTW_DEPTH | FTW_PHYS);
		local_close(sweep.local);
		log_info("adopted %" PRIu64 " copies that outlived their index on %s", sweep.count,
			 drive_title(drive).text);
	}
	return 0;
}

static int sweep_work(struct engine *engine, const struct work *work, struct error *err)
{
	TRY(sweep_unnamed(engine, err));
	FOR_EACH_DRIVE (drive, engine)
		if (!health_drive_is_failing(drive, NULL))
			TRY(sweep_strays(drive, err));
	if (engine->read_only)
		return 0;
	int r;
	struct cold_wait wait = {work->since_ns};
	do
		r = engine->store->ops->tidy(engine->store, err);
	while (r < 0 && health_retry_cold(engine, &r, &wait, err));
	return r;
}

void sweep_start(struct engine *engine)
{
	work_start(
		engine,
		&(struct work){.run = sweep_work, .pool = engine->move_pool, .urgency = URGENCY_BACKGROUND});
}
