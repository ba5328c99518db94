/* Tidying the tiers after a mount: copies that nothing names, and copies that outlived their index. */
#include "base/log.h"
#include "mover/health.h"
#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"
#include "mover/placement/copy.h"
#include "mover/placement/place.h"
#include "mover/reading/stream.h"
#include "mover/repair/recover.h"
#include "mover/upkeep.h"

#include <fcntl.h>
#include <ftw.h>

struct sweep {
	struct tiers *tiers;
	enum tier tier;
	struct local *local;
	uint64_t count;
	bool unfinished;
};

static bool sweep_visit_copy(void *arg, struct local_name name)
{
	struct sweep *sweep = arg;
	struct tiers *tiers = sweep->tiers;
	struct content content;
	if (name.serial >= tiers->first_id)
		return true;
	int r = index_get_content(tiers->index, name.content, &content);
	bool named = r == 0 && content.copy.form != COPY_NONE && content.copy.serial == name.serial;
	/* I8: the change that left it unnamed may be only a moment old. */
	if (r != -EIO && !named && index_sync(tiers->index, index_position(tiers->index), NULL) == 0)
		local_remove(sweep->local, name);
	return !tiers->stopping;
}

static int sweep_unnamed(struct tiers *tiers, struct error *err)
{
	struct meta meta;
	TRY(index_get_meta(tiers->index, &meta));
	if (!meta.needs_sweep)
		return 0;
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		struct sweep sweep = {.tiers = tiers, .local = tiers->tier[tier].local};
		int r = sweep.local ? local_scan(sweep.local, sweep_visit_copy, &sweep) : 0;
		if (r < 0 || tiers->stopping)
			return r < 0 ? health_local_error(tiers, tier, r, "list the copies", err) : 0;
	}
	TRANSACTION(tiers->index);
	TRY(index_get_meta(tiers->index, &meta));
	meta.needs_sweep = false;
	index_put_meta(tiers->index, &meta);
	return index_commit(tiers->index, err);
}

static bool sweep_is_wanted(const struct content *content, const struct local_label *label,
			    const struct stat *copy)
{
	return content->copy.form == COPY_NONE && content_flushed(content) &&
	       (label->compressed || content->size_bytes == (uint64_t)copy->st_size) &&
	       local_version_hash(content->cold_version) == label->version_hash;
}

static int sweep_adopt(struct sweep *sweep, struct file *file, struct local_name name,
		       const struct local_label *label, const struct stat *copy)
{
	struct tiers *tiers = sweep->tiers;
	struct content content;
	LOCKED(&file->lock);
	if (file->handles || stream_is_active(file))
		return -EBUSY;
	struct local_name new_name = {file->content, tiers_new_id(tiers)};
	TRY(local_move(sweep->local, name, tiers->tier[sweep->tier].local, new_name));

	TRANSACTION(tiers->index);
	int r = index_get_content(tiers->index, file->content, &content);
	if (r == 0 && sweep_is_wanted(&content, label, copy)) {
		content.copy = (struct copy){label->compressed ? COPY_FRAMES : COPY_PLAIN,
					     sweep->tier,
					     new_name.serial,
					     index_new_id(tiers->index),
					     local_disk_bytes((uint64_t)copy->st_size),
					     0};
		content.sum = label->sum;
		content.summed = true;
		index_put_content(tiers->index, &content);
		if (index_commit(tiers->index, NULL) == 0) {
			file_note_content(file, &content);
			upkeep_note_unsynced(tiers);
			return 0;
		}
	}
	local_remove(tiers->tier[sweep->tier].local, new_name);
	return -ESTALE;
}

/* Adopts a stray if it is, byte for byte, what the cold tier still has under its key. */
static int sweep_try_stray(struct sweep *sweep, struct local_name name)
{
	struct tiers *tiers = sweep->tiers;
	struct local_label label;
	struct stat copy;
	struct seen seen;
	struct content content;
	struct checksum sum;
	struct error err;
	AUTO_CLOSE int fd = local_open_copy(sweep->local, name, O_RDONLY);
	if (fd < 0 || fstat(fd, &copy) < 0 || local_get_label(fd, &label) < 0 || !label.flushed ||
	    !label.key[0])
		return -ESTALE;
	sweep->unfinished = listing_ensure_above(tiers, label.key, &err) < 0;
	if (sweep->unfinished || index_get_seen(tiers->index, label.key, &seen) < 0 ||
	    index_get_content(tiers->index, seen.id, &content) < 0 ||
	    !sweep_is_wanted(&content, &label, &copy))
		return -ESTALE;

	content.copy.form = label.compressed ? COPY_FRAMES : COPY_PLAIN;
	AUTO_FILE struct file *file = NULL;
	if (copy_checksum(tiers, &content, fd, NULL, NULL, &sum, &err) < 0 ||
	    !checksum_equal(&sum, &label.sum) || files_get(tiers, content.ino, &file) < 0)
		return -ESTALE;
	return sweep_adopt(sweep, file, name, &label, &copy); /* Upkeep evicts if that overfills the tier. */
}

/* Unflushed data is for `tierfs recover`, unless it has been given up. */
static bool sweep_must_keep(struct sweep *sweep, struct local_name name)
{
	struct local_label label;
	AUTO_CLOSE int fd = local_open_copy(sweep->local, name, O_RDONLY);
	return !sweep->tiers->config->discard_unflushed &&
	       (fd < 0 || (local_get_label(fd, &label) == 0 && !label.flushed));
}

static bool sweep_visit_stray(void *arg, struct local_name name)
{
	struct sweep *sweep = arg;
	if (sweep_try_stray(sweep, name) == 0)
		sweep->count++;
	else if (!sweep->unfinished && !sweep_must_keep(sweep, name))
		local_remove(sweep->local, name);
	sweep->unfinished |= sweep->tiers->stopping;
	return !sweep->unfinished;
}

static int sweep_remove_folder(const char *path, const struct stat *status, int type, struct FTW *place)
{
	rmdir(path);
	return 0;
}

static int sweep_strays(struct tiers *tiers, enum tier tier, struct error *err)
{
	const char *path = tiers->config->local[tier].path;
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	for (const char *name; directory && (name = g_dir_read_name(directory));) {
		struct sweep sweep = {.tiers = tiers, .tier = tier};
		if (!g_str_has_prefix(name, RECOVER_STRAYS "-"))
			continue;
		TRY(local_open(path, name, &sweep.local, err));
		local_scan(sweep.local, sweep_visit_stray, &sweep);
		nftw(sweep.local->path, sweep_remove_folder, 4, FTW_DEPTH | FTW_PHYS);
		local_close(sweep.local);
		log_info("adopted %" PRIu64 " copies that outlived their index on the %s tier", sweep.count,
			 tier_name(tier));
	}
	return 0;
}

static int sweep_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	TRY(sweep_unnamed(tiers, err));
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (tiers->tier[tier].local)
			TRY(sweep_strays(tiers, tier, err));
	if (tiers->read_only)
		return 0;
	int r;
	do
		r = tiers->store->ops->tidy(tiers->store, err);
	while (r < 0 && health_retry_cold(tiers, &r, job->since_ns, err));
	return r;
}

void sweep_start(struct tiers *tiers)
{
	job_start(tiers,
		  &(struct job){.run = sweep_job, .pool = tiers->move_pool, .priority = PRIORITY_BACKGROUND});
}
