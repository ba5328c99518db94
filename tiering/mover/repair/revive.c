/* Taking a disk back into use under a live mount. */
#include "base/log.h"
#include "mover/namespace/names.h"
#include "mover/placement/move.h"
#include "mover/placement/tuning.h"
#include "mover/reading/stream.h"
#include "mover/repair/probe.h"
#include "mover/repair/recover.h"
#include "mover/upkeep.h"

#include <fcntl.h>
#include <stdio.h>

struct recheck {
	struct tiers *tiers;
	enum tier tier;
	bool swapped;
	uint64_t forgotten;
};

/* An empty directory on another filesystem may be just the place where the disk was mounted. */
static int revive_wiped(struct tiers *tiers, enum tier tier, const struct marker *marker, struct error *err)
{
	const char *path = tiers->config->local[tier].path;
	g_autofree char *above = g_path_get_dirname(path);
	g_autofree char *copies = g_build_filename(path, LOCAL_COPIES, NULL);
	uint64_t mount_id = tiers->legacy->local[tier].mount_id;
	struct stat held;
	if (fstat(tiers->tier[tier].local->fd, &held) == 0 && !held.st_nlink &&
	    local_mount_id(AT_FDCWD, above) == mount_id)
		mkdir(path, 0700);
	if (local_mount_id(AT_FDCWD, path) != mount_id && access(copies, F_OK) < 0)
		return error_set(err, -ENOENT,
				 "%s is missing, or its disk is not mounted; bring it back, or create %s to "
				 "start afresh",
				 path, copies);
	chmod(path, 0700);
	return marker_write(path, marker, err);
}

int revive_directory(struct tiers *tiers, enum tier tier, struct error *err)
{
	const char *path = tiers->config->local[tier].path;
	struct meta meta;
	struct marker marker;
	if (index_get_meta(tiers->index, &meta) < 0)
		return error_set(err, -EIO, "cannot read the index in %s", tiers->config->index_path);
	int r = marker_read(path, &marker, err);
	if (r == -ENOENT) {
		g_strlcpy(marker.instance, meta.tier_instance[tier], sizeof(marker.instance));
		attach_describe(tiers, tier, &marker);
		g_strlcpy(marker.cold, meta.cold, sizeof(marker.cold)); /* Its disk may be away too. */
		r = revive_wiped(tiers, tier, &marker, err);
	}
	TRY(r);
	if (strcmp(marker.instance, meta.tier_instance[tier]) != 0)
		return error_set(err, -EEXIST, "%s now holds another tier; put ours back, or empty it", path);

	struct local *found, *local = tiers->tier[tier].local;
	TRY(local_open(path, LOCAL_COPIES, &found, err));
	int looked = probe_look(found);
	if (looked < 0) {
		local_close(found);
		return error_sys(err, looked, "cannot use %s", path);
	}
	local->has_leases = found->has_leases;
	local->mtime_misses_mmap = found->mtime_misses_mmap;
	dup3(found->fd, local->fd, O_CLOEXEC);
	local_close(found);
	tiers->tier[tier].returns++;
	TRY(attach_measure(tiers, tier, err));
	tuning_reapply(tiers);
	return 0;
}

static void revive_forget(struct recheck *recheck, const struct content *content)
{
	AUTO_FILE struct file *file = NULL;
	if (files_get(recheck->tiers, content->ino, &file) < 0)
		return;
	LOCKED(&file->lock);
	if (!file->handles && !stream_is_active(file)) /* I9. Its next open checks it. */
		recheck->forgotten += move_forget(file, content->copy.serial, NULL) == 0;
}

static bool revive_check_copy(void *arg, uint64_t id, uint64_t stamp)
{
	struct recheck *recheck = arg;
	struct tiers *tiers = recheck->tiers;
	struct content content;
	struct stat copy;
	bool unsynced = !upkeep_is_synced(tiers, stamp); /* I1 */
	if ((!unsynced && !recheck->swapped) || index_get_content(tiers->index, id, &content) < 0 ||
	    content.copy.form == COPY_NONE || content.copy.tier != recheck->tier)
		return !tiers->stopping;

	struct local *local = tiers_local(tiers, &content);
	bool gone = recheck->swapped && local_stat(local, content_copy_name(&content), &copy) == -ENOENT;
	g_autofree char *key = NULL;
	if (content_flushed(&content) && (unsynced || gone))
		revive_forget(recheck, &content);
	else if (gone && names_key_of(tiers->index, content.ino, &key) == 0)
		log_error("the unflushed bytes of %s were lost with %s; it cannot be opened, only removed",
			  key, local->path);
	return !tiers->stopping;
}

int revive_copies(struct tiers *tiers, enum tier tier, bool swapped)
{
	struct recheck recheck = {tiers, tier, swapped};
	TRY(index_scan_residents(tiers->index, tier, 0, revive_check_copy, &recheck));
	if (recheck.forgotten)
		log_info("forgot %" PRIu64
			 " copies on the %s tier that are gone or were not known to be on disk",
			 recheck.forgotten, tier_name(tier));
	return tiers->stopping ? -ECANCELED : 0;
}

void revive_index(struct tiers *tiers)
{
	const char *path = tiers->config->index_path;
	g_autofree char *database = g_build_filename(path, "db", NULL);
	g_autofree char *rescued = g_build_filename(path, "db.rescued", NULL);
	struct error err;
	if (mkdir(path, 0700) < 0 && errno != EEXIST)
		return; /* The tier that it is in has yet to be made again. */

	TRANSACTION(tiers->index);
	int r = index_copy(tiers->index, rescued, &err);
	if (r == 0 && rename(rescued, database) < 0)
		r = error_sys(&err, -errno, "cannot put %s in place", rescued);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	fsync(fd);
	if (r < 0) /* Nothing more could be made durable (I4), and the next worker will refuse. */
		log_error("%s", err.text);
	tiers->hooks.abandon(tiers->hooks.arg,
			     r < 0 ? "the index was deleted and cannot be saved"
				   : "the index was deleted and has been written out again");
}
