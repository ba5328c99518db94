#include "fsck_flash.h"

#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/trash.h"
#include "index/contents.h"
#include "scrub.h"
#include "scrub_fix.h"
#include "unindexed.h"

#include <fcntl.h>

#define UNKNOWN_REMEDY "it is left alone; look at it, and remove it yourself"

struct flash_check {
	struct fsck *fsck;
	struct drive *drive;
	bool sweep_pending;
	int result;
};

/* NULL if the copy is as the index says, as far as a stat can tell. */
static const char *fsck_judge_copy(struct engine *engine, const struct content *content)
{
	struct stat copy;
	FOR_EACH_DRIVE (drive, engine) {
		if (!copy_is_on(&content->copy, drive->number))
			continue;
		int r = local_stat(drive->local, content_copy_name(content), &copy);
		if (r < 0 || !S_ISREG(copy.st_mode))
			return r == -ENOENT ? "is missing" : "cannot be read";
		if (content->copy.form == COPY_PLAIN && !content->open &&
		    (uint64_t)copy.st_size != content->size_bytes)
			return "has the wrong size";
	}
	return NULL;
}

int fsck_copy(struct fsck *fsck, const struct inode *inode, const struct content *content)
{
	struct engine *engine = fsck->engine;
	AUTO_FILE struct file *file = NULL;
	if (!fsck_judge_copy(engine, content) || file_get(engine, inode->ino, &file) < 0)
		return 0;
	struct content now;
	lock_take(&file->lock);
	const char *problem = index_get_content(engine->index, content->id, &now) == 0
				      ? fsck_judge_copy(engine, &now)
				      : NULL;
	lock_release(&file->lock);
	if (!problem)
		return 0;

	/* A scrub makes sure of the cold copy before it gives this one up. */
	if (fsck->repair && content_flushed(&now))
		return scrub_content(&(struct scrub){engine, false, fsck->progress}, now.id, fsck->err);
	g_autofree char *name = finding_name(engine, inode->ino);
	finding_report(fsck->progress, name, false,
		       content_flushed(&now) ? "--repair replaces it from the cold tier"
					     : "it is unflushed, so there is no other; remove the file",
		       "the %s copy %s", tier_name(copy_tier(&now.copy)), problem);
	return 0;
}

static int fsck_unnamed(struct flash_check *check, struct local_name name)
{
	struct fsck *fsck = check->fsck;
	struct local *local = check->drive->local;
	struct local_label label;
	AUTO_CLOSE int fd = local_open_copy(local, name, O_RDONLY);
	if (fd == -ENOENT)
		return 0;
	g_autofree char *path = local_copy_path(local, name);
	if (fd < 0 || local_get_label(fd, &label) < 0) {
		finding_report(fsck->progress, path, false, UNKNOWN_REMEDY,
			       "the index does not name it, and it has no label");
	} else if (label.flushed) {
		if (fsck->repair)
			local_remove(local, name);
		finding_report(fsck->progress, path, fsck->repair,
			       fsck->repair ? "removed" : "--repair removes it",
			       "a copy of a cold object that the index does not name");
	} else {
		g_autofree char *key = NULL;
		if (fsck->repair)
			TRY(unindexed_move_to_lost(check->drive, name, &key, fsck->err));
		g_autofree char *done = g_strconcat("it is now ", key, NULL);
		finding_report(fsck->progress, path, fsck->repair,
			       fsck->repair ? done : "--repair moves it to lost+found",
			       "unflushed data of %s that the index does not name",
			       label.key[0] ? label.key : "a file");
	}
	return 0;
}

static bool fsck_visit_copy(void *arg, struct local_name name)
{
	struct flash_check *check = arg;
	struct engine *engine = check->fsck->engine;
	struct content content;
	int r = index_get_content(engine->index, name.content, &content);
	bool named = r == 0 && content.copy.serial == name.serial &&
		     (content.copy.form == COPY_PARTIAL || copy_is_on(&content.copy, check->drive->number));
	/* This worker's own may be on their way in, and what a crash left is about to be swept. */
	bool expected = name.serial < engine->first_id ? check->sweep_pending
						       : name.serial <= index_last_id(engine->index);
	if (r == -EIO || named || expected)
		return true;
	/* One that is on its way out goes under its file's lock, or with the trash. */
	AUTO_FILE struct file *file = file_find(engine, r == 0 ? content.ino : name.content);
	if (file) {
		LOCKED(&file->lock);
	}
	check->result = trash_empty(engine, check->fsck->err);
	if (check->result == 0)
		check->result = fsck_unnamed(check, name);
	return check->result == 0 && !engine->stopping;
}

static void fsck_visit_foreign(void *fsck, const char *path)
{
	finding_report(((struct fsck *)fsck)->progress, path, false, UNKNOWN_REMEDY,
		       "tierfs did not put it there");
}

int fsck_flash(struct fsck *fsck)
{
	struct engine *engine = fsck->engine;
	struct meta meta;
	TRY(index_get_meta(engine->index, &meta));
	FOR_EACH_DRIVE (drive, engine) {
		struct local *local = drive->local;
		struct flash_check check = {fsck, drive, meta.needs_sweep, 0};
		int r = local_scan(local, fsck_visit_copy, &check);
		if (r < 0)
			return error_sys(fsck->err, r, "cannot read %s", local->path);
		TRY(check.result);
		local_scan_foreign(local, fsck_visit_foreign, fsck);
	}
	return engine->stopping ? -ECANCELED : 0;
}
