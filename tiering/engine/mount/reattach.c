#include "reattach.h"

#include "base/log.h"
#include "drive_setup.h"
#include "engine/commands/tuning.h"
#include "engine/core/marker.h"
#include "engine/files/copy.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/partial.h"
#include "engine/files/stream_table.h"
#include "engine/files/sync.h"
#include "engine/repair/comeback.h"
#include "engine/repair/recover.h"
#include "engine/state/names.h"
#include "index/contents.h"
#include "index/copy.h"

#include <fcntl.h>

struct recheck {
	struct engine *engine;
	struct drive *drive;
	bool swapped;
	uint64_t forgotten;
};

/* An empty directory on another filesystem may be just the place where the disk was mounted. */
static int reattach_wiped(struct drive *drive, const struct marker *marker, struct error *err)
{
	const char *path = drive->path;
	g_autofree char *above = g_path_get_dirname(path);
	g_autofree char *copies = g_build_filename(path, LOCAL_COPIES, NULL);
	uint64_t mount_id = drive->handover->mount_id;
	struct stat held;
	if (fstat(drive->local->fd, &held) == 0 && !held.st_nlink &&
	    local_mount_id(AT_FDCWD, above) == mount_id)
		mkdir(path, 0700);
	if ((!mount_id || local_mount_id(AT_FDCWD, path) != mount_id) && access(copies, F_OK) < 0)
		return error_set(err, -ENOENT,
				 "%s is missing, or its disk is not mounted; bring it back, or create %s to "
				 "start afresh",
				 path, copies);
	chmod(path, 0700);
	return marker_write(path, marker, err);
}

int reattach_directory(struct drive *drive, struct error *err)
{
	struct engine *engine = drive->engine;
	const char *path = drive->path;
	struct meta meta;
	struct marker marker;
	if (index_get_meta(engine->index, &meta) < 0)
		return error_set(err, -EIO, "cannot read the index in %s", engine->config->index_path);
	int r = marker_read(path, &marker, err);
	if (r == -ENOENT) {
		g_strlcpy(marker.instance, meta.drives[drive->number].instance, sizeof(marker.instance));
		drive_setup_fill_marker(drive, &meta, &marker);
		r = reattach_wiped(drive, &marker, err);
	}
	TRY(r);
	if (strcmp(marker.instance, meta.drives[drive->number].instance) != 0)
		return error_set(err, -EEXIST, "%s now holds another drive; put ours back, or empty it",
				 path);

	struct local *found, *local = drive->local;
	TRY(local_open(path, LOCAL_COPIES, &found, err));
	r = reattach_look(found);
	r = r < 0 ? error_sys(err, r, "cannot use %s", path) : comeback_recover(drive, found, err);
	if (r < 0) {
		local_close(found);
		return r;
	}
	local->has_leases = found->has_leases;
	local->mtime_misses_mmap = found->mtime_misses_mmap;
	dup3(found->fd, local->fd, O_CLOEXEC);
	local_close(found);
	drive->returns++;
	TRY(drive_setup_measure(drive, err));
	tuning_reapply(engine);
	return 0;
}

static void reattach_forget(struct recheck *recheck, const struct content *content, bool gone)
{
	AUTO_FILE struct file *file = NULL;
	if (file_get(recheck->engine, content->ino, &file) < 0)
		return;
	if (content->copy.form == COPY_PARTIAL) {
		partial_drop(file, recheck->drive, gone ? 0 : sync_stamp(recheck->drive),
			     &(struct error){""});
		return;
	}
	LOCKED(&file->lock);
	if (!file->handles && !stream_is_active(file)) /* I9. Its next open checks it. */
		recheck->forgotten += copy_forget(file, content->copy.serial, NULL) == 0;
}

static bool reattach_check_copy(void *arg, uint64_t id, uint64_t stamp)
{
	struct recheck *recheck = arg;
	struct engine *engine = recheck->engine;
	struct content content;
	struct stat copy;
	bool unsynced = !sync_covers(
		engine, &(struct copy){.drive = recheck->drive->number, .stamp = stamp}); /* I1 */
	if ((!unsynced && !recheck->swapped) || index_get_content(engine->index, id, &content) < 0 ||
	    !copy_is_on(&content.copy, recheck->drive->number))
		return !engine->stopping;

	struct local *local = recheck->drive->local;
	bool gone = recheck->swapped && local_stat(local, content_copy_name(&content), &copy) == -ENOENT;
	g_autofree char *key = NULL;
	if (content_flushed(&content) && (unsynced || gone))
		reattach_forget(recheck, &content, gone);
	else if (gone && names_key_of(engine->index, content.ino, &key) == 0)
		log_error("the unflushed bytes of %s were lost with %s; it cannot be opened, only removed",
			  key, local->path);
	return !engine->stopping;
}

int reattach_copies(struct drive *drive, bool swapped)
{
	struct engine *engine = drive->engine;
	struct recheck recheck = {engine, drive, swapped};
	TRY(index_scan_residents(engine->index, drive->number, 0, reattach_check_copy, &recheck));
	if (recheck.forgotten)
		log_info("forgot %" PRIu64 " copies on %s that are gone or were not known to be on disk",
			 recheck.forgotten, drive_title(drive).text);
	return engine->stopping ? -ECANCELED : recover_returned_drive(drive, &(struct error){""});
}

void reattach_index(struct engine *engine)
{
	const char *path = engine->config->index_path;
	g_autofree char *database = g_build_filename(path, "db", NULL);
	g_autofree char *rescued = g_build_filename(path, "db.rescued", NULL);
	struct error err;
	if (mkdir(path, 0700) < 0 && errno != EEXIST)
		return; /* The tier that it is in has yet to be made again. */

	TRANSACTION(engine->index);
	int r = index_copy(engine->index, rescued, &err);
	if (r == 0 && rename(rescued, database) < 0)
		r = error_sys(&err, -errno, "cannot put %s in place", rescued);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	fsync(fd);
	if (r < 0) /* Nothing more could be made durable (I4), and the next worker will refuse. */
		log_error("%s", err.text);
	engine->hooks.abandon(engine->hooks.arg,
			      r < 0 ? "the index was deleted and cannot be saved"
				    : "the index was deleted and has been written out again");
}

int reattach_look(const struct local *local)
{
	_Alignas(LOCAL_BLOCK_BYTES) char block[LOCAL_BLOCK_BYTES];
	struct stat directory;
	if (fstat(local->fd, &directory) < 0 || (unlinkat(local->fd, "absent", 0) < 0 && errno != ENOENT))
		return -errno;
	if (!directory.st_nlink)
		return -ENOENT;
	AUTO_CLOSE int fd = openat(local->fd, "../" MARKER_NAME, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return errno == EMFILE || errno == ENFILE ? 0 : -errno;
	fcntl(fd, F_SETFL, O_DIRECT | O_NOATIME);
	return read(fd, block, sizeof(block)) < 0 && errno != EINVAL ? -errno : 0;
}
