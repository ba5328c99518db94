#include "writing.h"

#include "base/crash.h"
#include "copy.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/state/cold_record.h"
#include "engine/state/content.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/queue_status.h"
#include "file_table.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "orphans.h"
#include "stream_table.h"
#include "sync.h"
#include "trash.h"

#include <fcntl.h>

/* A write this soon after a file's mtime might leave the mtime as it is. */
#define MTIME_GRAIN_NS (2 * NS_PER_S)

int writing_load(struct file *file, struct inode *inode, struct content *content, struct error *err)
{
	int r = index_get_inode(file->engine->index, file->ino, inode);
	if (r == 0)
		r = index_get_content(file->engine->index, file->content, content);
	if (r == 0)
		return 0;
	error_sys(err, r, "cannot find inode %" PRIu64, file->ino);
	return r == -ENOENT ? -ESTALE : -EIO;
}

int writing_store(struct file *file, const struct inode *inode, const struct content *content,
		  struct error *err)
{
	index_put_inode(file->engine->index, inode);
	index_put_content(file->engine->index, content);
	TRY(index_commit(file->engine->index, err));
	file_note_content(file, content);
	return 0;
}

static int writing_stat(struct file *file, struct stat *ret, struct error *err)
{
	int r = local_stat(file_local(file), file_copy_name(file), ret);
	if (r >= 0)
		return 0;
	r = r == -ENOENT ? -EIO : r;
	health_local_error(file->drive, r, "find unflushed data", err);
	return r;
}

/* Returns whether anything changed. */
static bool writing_apply(struct inode *inode, struct content *content, const struct stat *copy)
{
	int64_t before_ns = content->copy_mtime_ns;
	if (!content_note_stat(content, copy))
		return false;
	if (content->copy_mtime_ns != before_ns) {
		inode->attributes.mtime_ns = content->copy_mtime_ns;
		inode->ctime_ns = MAX(inode->ctime_ns, content->copy_mtime_ns);
	}
	return true;
}

void writing_look(struct engine *engine, struct inode *inode, struct content *content)
{
	struct stat copy;
	if (content->open &&
	    local_stat(content_local(engine, content), content_copy_name(content), &copy) == 0)
		writing_apply(inode, content, &copy);
}

int writing_record_stat(struct file *file, bool finished, struct error *err)
{
	struct stat copy;
	if (!file->open)
		return 0;
	TRY(writing_stat(file, &copy, err));

	TRANSACTION(file->engine->index);
	struct inode inode;
	struct content content;
	TRY(writing_load(file, &inode, &content, err));
	if (finished)
		TRY(queue_inode(file->engine, &inode));
	if (writing_apply(&inode, &content, &copy))
		return writing_store(file, &inode, &content, err);
	return index_commit(file->engine->index, err);
}

int writing_create(struct drive *drive, uint64_t id, const char *key, const struct attributes *attributes,
		   struct content *ret, struct error *err)
{
	struct local_name name = {id, engine_new_id(drive->engine)};
	AUTO_CLOSE int fd = local_create(drive->local, name);
	struct stat copy;
	if (fd < 0 || fstat(fd, &copy) < 0)
		return health_local_error(drive, fd < 0 ? fd : -errno, "create a file", err);
	copy_label_unflushed(fd, key, attributes);
	CRASH_POINT("write.created");

	content_init_created(ret, id, &(struct copy){COPY_PLAIN, drive->number, name.serial, name.serial},
			     clock_from_timespec(copy.st_mtim));
	return 0;
}

/* Sets the copy's mtime, and gives it back as the disk holds it. */
static int writing_set_copy_mtime(struct file *file, int fd, int64_t *mtime_ns, struct error *err)
{
	struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, clock_to_timespec(*mtime_ns)};
	struct stat copy;
	if (fd < 0 || futimens(fd, times) < 0 || fstat(fd, &copy) < 0)
		return health_local_error(file->drive, fd < 0 ? fd : -errno, "change a copy", err);
	*mtime_ns = clock_from_timespec(copy.st_mtim);
	return 0;
}

static int writing_open_copy(struct file *file, int flags)
{
	return local_open_copy(file_local(file), file_copy_name(file), flags);
}

/* `fresh` is a content with a new copy, or NULL; `old` gets the content as it was. */
static int writing_mark(struct file *file, bool truncate, int64_t copy_mtime_ns, const struct content *fresh,
			struct content *old, struct error *err)
{
	struct engine *engine = file->engine;
	TRANSACTION(engine->index);
	struct inode inode;
	TRY(writing_load(file, &inode, old, err));
	/* Nobody here removed it, so its writer would take the change for saved (I12). */
	if (!old->open && orphans_lost_key(&inode))
		return error_set(err, -ESTALE,
				 "%s was replaced or removed outside while it was open; open it again",
				 orphans_lost_key(&inode));
	struct content content = *old;
	if (!content.open) {
		bool recent = llabs(clock_wall_ns() / 2 - copy_mtime_ns / 2) < MTIME_GRAIN_NS / 2;
		cold_record_keep_checksum(engine, old);
		content_begin_write(&content, copy_mtime_ns, sync_covers(engine, &old->copy),
				    !recent &&
					    !content_local(engine, fresh ? fresh : old)->mtime_misses_mmap);
		TRY(queue_inode(engine, &inode));
	}
	if (fresh) {
		content.copy = fresh->copy;
		content.copy_mtime_ns = fresh->copy_mtime_ns;
		content.summed = !old->size_bytes;
		content.sum = (struct checksum){0};
		content.size_bytes = 0;
	}
	if (truncate) {
		content_note_truncated(&content, old->open);
		inode.attributes.mtime_ns = inode.ctime_ns = fresh ? fresh->copy_mtime_ns : clock_wall_ns();
	}
	return writing_store(file, &inode, &content, err);
}

/* Gives the file's inode, and its key or else "". */
static int writing_load_named(struct file *file, struct inode *inode, struct content *content, char **ret_key,
			      struct error *err)
{
	TRY(writing_load(file, inode, content, err));
	if (names_key(file->engine->index, inode, ret_key) < 0)
		*ret_key = g_strdup("");
	return 0;
}

int writing_create_for(struct file *file, struct drive *drive, struct content *ret, struct error *err)
{
	struct inode inode;
	g_autofree char *key = NULL;
	TRY(writing_load_named(file, &inode, ret, &key, err));
	return writing_create(drive, file->content, key, &inode.attributes, ret, err);
}

int writing_replace(struct file *file, bool truncate, const struct content *fresh, struct error *err)
{
	struct content old;
	file->write_opens++;
	int r = writing_mark(file, truncate, fresh->copy_mtime_ns, fresh, &old, err);
	if (r < 0) {
		local_remove(content_local(file->engine, fresh), content_copy_name(fresh));
		return r;
	}
	stream_abandon(file);
	if (old.copy.form != COPY_NONE)
		trash_discard(file->engine, &old);
	return 0;
}

int writing_begin(struct file *file, bool truncate, struct error *err)
{
	struct engine *engine = file->engine;
	file->write_opens++;
	if (file->open && !truncate)
		return 0;

	struct inode inode;
	struct content old;
	g_autofree char *key = NULL;
	TRY(writing_load_named(file, &inode, &old, &key, err));

	/* With the file's own mtime on the copy, any other mtime there will mean a write. */
	AUTO_CLOSE int fd = writing_open_copy(file, O_WRONLY);
	int64_t mtime_ns = inode.attributes.mtime_ns;
	if (fd < 0 || !old.open)
		TRY(writing_set_copy_mtime(file, fd, &mtime_ns, err));
	TRY(writing_mark(file, truncate, mtime_ns, NULL, &old, err));
	if (!old.open || old.fsynced)
		TRY(index_sync_all(engine->index, err));
	copy_label_unflushed(fd, key, &inode.attributes);
	CRASH_POINT("write.marked");

	if (truncate && ftruncate(fd, 0) < 0)
		return health_local_error(file->drive, -errno, "truncate a copy", err);
	return truncate ? writing_record_stat(file, false, err) : 0;
}

int writing_note_writer(struct file *file, bool appends, struct error *err)
{
	struct index *index = file->engine->index;
	struct content content;
	if (index_get_content(index, file->content, &content) == 0 && content.appended == appends)
		return 0;
	LOCKED(&file->lock);
	TRANSACTION(index);
	if (index_get_content(index, file->content, &content) == 0 && content.open) {
		content_note_writer(&content, appends);
		index_put_content(index, &content);
	}
	return index_commit(index, err);
}

int writing_set_mtime(struct file *file, int64_t mtime_ns, struct error *err)
{
	int64_t copy_mtime_ns = mtime_ns;
	if (file->open) {
		AUTO_CLOSE int fd = writing_open_copy(file, O_RDONLY);
		TRY(writing_set_copy_mtime(file, fd, &copy_mtime_ns, err));
	}
	TRANSACTION(file->engine->index);
	struct inode inode;
	struct content content;
	TRY(writing_load(file, &inode, &content, err));
	inode.attributes.mtime_ns = mtime_ns;
	content_note_mtime_set(&content, copy_mtime_ns);
	TRY(queue_inode(file->engine, &inode));
	return writing_store(file, &inode, &content, err);
}

/* Succeeds if nothing can be writing, with the content up to date in `ret`. */
static int writing_confirm_idle(struct file *file, struct content *ret, unsigned *ret_write_opens,
				struct error *err)
{
	LOCKED(&file->lock);
	struct inode inode;
	*ret_write_opens = file->write_opens;
	if (file->open && (file->writers || local_in_use(file_local(file), file_copy_name(file), true)))
		return STILL_WRITTEN;
	TRY(writing_record_stat(file, false, err));
	return writing_load(file, &inode, ret, err);
}

static bool writing_proceed(void *arg, uint64_t chunk_bytes)
{
	struct file *file = arg;
	return !file->writers && !file->engine->stopping && !orphans_include(file);
}

static bool writing_proceed_anyway(void *arg, uint64_t chunk_bytes)
{
	return !((struct file *)arg)->engine->stopping && !orphans_include(arg);
}

static int writing_checksum(struct file *file, const struct content *content,
			    bool (*proceed)(void *file, uint64_t chunk_bytes), struct checksum *ret,
			    struct error *err)
{
	struct engine *engine = file->engine;
	AUTO_CLOSE int fd =
		local_open_copy(content_local(engine, content), content_copy_name(content), O_RDONLY);
	if (fd < 0)
		return health_local_error(content_drive(engine, content), fd == -ENOENT ? -EIO : fd,
					  "read unflushed data", err);
	return transfer_run(&(struct transfer){fd, -1, content->size_bytes, engine->budget, proceed, file},
			    ret, err);
}

int writing_checkpoint(struct file *file, struct inode *ret_inode, struct content *ret, struct error *err)
{
	struct content before;
	struct checksum sum;
	{
		LOCKED(&file->lock);
		TRY(writing_record_stat(file, false, err));
		TRY(writing_load(file, ret_inode, &before, err));
	}
	if (!before.open || writing_checksum(file, &before, writing_proceed_anyway, &sum, err) < 0)
		return OUTDATED;

	LOCKED(&file->lock);
	TRY(writing_record_stat(file, false, err));
	TRANSACTION(file->engine->index);
	TRY(writing_load(file, ret_inode, ret, err));
	if (!ret->open || ret->generation != before.generation || !writing_look_alike(ret, &before))
		return OUTDATED;
	content_checkpoint(ret, &sum);
	return writing_store(file, ret_inode, ret, err);
}

int writing_seal(struct file *file, struct error *err)
{
	struct engine *engine = file->engine;
	struct content before, content;
	unsigned write_opens;
	TRY(writing_confirm_idle(file, &before, &write_opens, err));
	if (!before.open)
		return 0;

	struct checksum sum = before.sum;
	if (content_needs_checksum(&before)) {
		int r = writing_checksum(file, &before, writing_proceed, &sum, err);
		if (r < 0)
			return orphans_include(file)              ? OUTDATED
			       : file->write_opens != write_opens ? STILL_WRITTEN
								  : r;
	}

	LOCKED(&file->lock);
	if (file->write_opens != write_opens)
		return STILL_WRITTEN;
	{
		TRANSACTION(engine->index);
		struct inode inode;
		TRY(writing_load(file, &inode, &content, err));
		if (!content.open) /* Another of its names was quicker. */
			return 0;
		content_seal(&content, &sum, index_new_id(engine->index));
		TRY(writing_store(file, &inode, &content, err));
		if (content_flushed(&content))
			queue_note_flushed(engine);
	}
	CRASH_POINT("write.sealed");
	sync_note_needed(engine);
	return 0;
}
