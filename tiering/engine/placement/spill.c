#include "spill.h"

#include "base/crash.h"
#include "engine/core/health.h"
#include "engine/files/copy.h"
#include "engine/files/descriptor.h"
#include "engine/files/writing.h"

#include <fcntl.h>

#define POLL_US 1000
/* How often to look for a moment at which no read or sync has the copy open. */
#define LOOKS_MAX 2000

struct spill {
	struct file *file;
	struct local *from;
	struct local_name from_name;
	struct copy copy;
	bool for_writers; /* It ends when they do. */
	unsigned write_opens;
};

static bool spill_is_possible(const struct spill *spill)
{
	const struct file *file = spill->file;
	return file->plain && !file->backing_id && (!spill->for_writers || (file->writers && file->open));
}

/* Returns once nothing can change the copy's bytes. */
static int spill_begin(struct spill *spill, struct error *err)
{
	struct file *file = spill->file;
	for (unsigned looks = 0; !file->engine->stopping; g_usleep(POLL_US)) {
		LOCKED(&file->lock);
		if (!spill_is_possible(spill) || looks == LOOKS_MAX)
			break;
		file->spilling = true;
		if (file->changes)
			continue;
		/* A mapping may have outlived a handle that was passed through. */
		file_drop_descriptor(file, false);
		file_drop_descriptor(file, true);
		spill->write_opens = file->write_opens;
		spill->from = file_local(file);
		spill->from_name = file_copy_name(file);
		if (!local_in_use(spill->from, spill->from_name, false))
			return 0;
		looks++;
	}
	error_set(err, -EBUSY, "it is in use");
	return -EBUSY;
}

static bool spill_proceed(void *arg, uint64_t chunk_bytes)
{
	const struct spill *spill = arg;
	return (spill->file->writers || !spill->for_writers) && !spill->file->engine->stopping;
}

static int spill_bytes(struct spill *spill, int from_fd, int to_fd, struct error *err)
{
	struct engine *engine = spill->file->engine;
	struct drive *to = &engine->drives[spill->copy.drive];
	struct stat from;
	if (fstat(from_fd, &from) < 0)
		return error_sys(err, -errno, "cannot read a copy in %s", spill->from->path);
	struct transfer transfer = {from_fd,        to_fd,         (uint64_t)from.st_size,
				    engine->budget, spill_proceed, spill};
	int r = transfer_run(&transfer, NULL, err);
	if (r < 0)
		return transfer.write_failed ? health_local_error(to, r, "write a copy", err) : r;
	drive_note_written(to, transfer.size_bytes);
	/* What fallocate() set aside was left as holes. */
	if (from.st_blocks * 512 >= from.st_size)
		fallocate(to_fd, FALLOC_FL_KEEP_SIZE, 0, from.st_size);
	/* I1: it replaces the only copy. */
	r = fsync(to_fd) < 0 ? -errno
			     : local_sync_name(to->local,
					       (struct local_name){spill->file->content, spill->copy.serial});
	return r < 0 ? health_local_error(to, r, "sync a copy", err) : 0;
}

static int spill_switch(struct spill *spill, int from_fd, int to_fd, struct error *err)
{
	struct file *file = spill->file;
	LOCKED(&file->lock);
	if (!spill_is_possible(spill) || file->serial != spill->from_name.serial ||
	    file->write_opens != spill->write_opens)
		return error_set(err, -EBUSY, "it was opened or closed meanwhile");
	TRY(writing_record_stat(file, false, err));
	struct stat from, to;
	struct local_label label;
	if (local_get_label(from_fd, &label) == 0)
		local_set_label(to_fd, &label);
	/* While a content is open, its copy's mtime is the file's. */
	if (fstat(from_fd, &from) < 0 ||
	    futimens(to_fd, (struct timespec[]){from.st_atim, from.st_mtim}) < 0 || fsync(to_fd) < 0 ||
	    fstat(to_fd, &to) < 0)
		return health_local_error(&file->engine->drives[spill->copy.drive], -errno, "change a copy",
					  err);
	spill->copy.disk_bytes = (uint64_t)to.st_blocks * 512;
	file->write_opens++; /* Whoever is reading the old copy for an upload starts again. */
	TRY(copy_replace(file, spill->from_name.serial, &spill->copy, true, err));
	file_drop_descriptor(file, false);
	return 0;
}

static int spill_carry(struct spill *spill, struct error *err)
{
	struct engine *engine = spill->file->engine;
	/* After a power cut, two copies of a file that the index had yet to record would be two files. */
	TRY(index_sync_all(engine->index, err));
	AUTO_CLOSE int from_fd = local_open_copy(spill->from, spill->from_name, O_RDONLY);
	if (from_fd < 0)
		return error_sys(err, from_fd, "cannot open a copy in %s", spill->from->path);
	struct drive *to = &engine->drives[spill->copy.drive];
	struct local *local = to->local;
	struct local_name name = {spill->file->content, spill->copy.serial};
	AUTO_CLOSE int to_fd = local_create(local, name);
	if (to_fd < 0)
		return health_local_error(to, to_fd, "create a copy", err);
	int r = spill_bytes(spill, from_fd, to_fd, err);
	CRASH_POINT("spill.copied"); /* The sweep finds the new copy, which nothing names. */
	if (r == 0)
		r = spill_switch(spill, from_fd, to_fd, err);
	if (r < 0)
		local_remove(local, name);
	return r;
}

int spill_run(struct file *file, struct drive *to, bool for_writers, struct error *err)
{
	struct spill spill = {file, .copy = {COPY_PLAIN, to->number, engine_new_id(file->engine)},
			      .for_writers = for_writers};
	int r = spill_begin(&spill, err);
	if (r == 0)
		r = spill_carry(&spill, err);
	LOCKED(&file->lock);
	file->spilling = false;
	return r;
}
