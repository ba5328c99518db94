#include "attach.h"

#include "ballast.h"
#include "base/clock.h"
#include "base/log.h"
#include "drive_setup.h"
#include "engine/core/absence.h"
#include "engine/core/health.h"
#include "engine/core/marker.h"
#include "engine/core/tier_record.h"
#include "engine/repair/sweep.h"
#include "engine/state/names.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/verify.h"
#include "numbering.h"

#include <fcntl.h>

#define NAMES_SHOWN 10
/* A larger index would take too long to read at each mount. */
#define VERIFIED_FILES_MAX 100000

struct attaching {
	struct engine *engine;
	char *cold, *database;
	struct candidate candidates[DRIVES_MAX];
	unsigned count;
	bool fresh; /* There is no index yet. */
	struct meta *meta;
};

#define FOR_EACH_CANDIDATE(name, attaching) \
	for (struct candidate * (name) = (attaching)->candidates; \
	     (name) < (attaching)->candidates + (attaching)->count; (name)++)

/* Unflushed files that a refusal names. */
struct at_stake {
	struct engine *engine;
	struct local *local;
	unsigned drive;
	uint64_t count;
	GString *names;
};

static void attach_random(char ret[17])
{
	snprintf(ret, 17, "%08x%08x", g_random_int(), g_random_int());
}

static void at_stake_add(struct at_stake *stake, const char *name)
{
	if (++stake->count <= NAMES_SHOWN)
		g_string_append_printf(stake->names, "%s%.120s", stake->count > 1 ? ", " : "", name);
	else if (stake->count == NAMES_SHOWN + 1)
		g_string_append(stake->names, " and more");
}

static bool attach_note_unflushed(void *arg, uint64_t id)
{
	struct at_stake *stake = arg;
	struct content content;
	g_autofree char *key = NULL;
	if (index_get_content(stake->engine->index, id, &content) == 0 &&
	    content.copy.drive == stake->drive && names_key_of(stake->engine->index, content.ino, &key) == 0)
		at_stake_add(stake, key);
	return true;
}

static bool attach_note_label(void *arg, struct local_name name)
{
	struct at_stake *stake = arg;
	struct local_label label;
	AUTO_CLOSE int fd = local_open_copy(stake->local, name, O_RDONLY);
	if (fd >= 0 && local_may_be_unflushed(fd, &label))
		at_stake_add(stake, label.key[0] ? label.key : "a file of unknown name");
	return true;
}

static bool attach_has_copies(const struct candidate *candidate)
{
	g_autofree char *copies = g_build_filename(candidate->path, LOCAL_COPIES, NULL);
	return candidate->marked && access(copies, F_OK) == 0;
}

static bool attach_is_stray(const struct attaching *attaching, const struct candidate *candidate)
{
	return candidate->marked && strcmp(candidate->marker.node, attaching->meta->node) != 0;
}

/* An index whose disk has died may be rebuilt in another place. */
static int attach_check_owner(const struct config *config, enum tier tier, const char *path,
			      const struct marker *marker, struct error *err)
{
	g_autofree char *database = g_build_filename(marker->index, "db", NULL);
	bool exists = index_exists(database);
	if (strcmp(marker->index, config->index_path) == 0 || (config->recovering && !exists))
		return 0;
	return error_set(err, -EEXIST,
			 "the %s tier %s belongs to another mount, whose index is %s; name another "
			 "directory. If this is that mount, %s %s",
			 tier_name(tier), path, marker->index,
			 exists ? "give that as --index, or move it to"
				: "bring the index back, or have 'tierfs recover' rebuild it in",
			 config->index_path);
}

int attach_check_rebuild(const struct config *config, struct error *err)
{
	struct marker marker;
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		for (unsigned i = 0; i < config->local[tier].drives; i++)
			if (marker_read(config->local[tier].paths[i], &marker, err) == 0)
				TRY(attach_check_owner(config, tier, config->local[tier].paths[i], &marker,
						       err));
	return 0;
}

/* A drive whose index is gone is ours if that index was where ours is, and holds nothing unflushed. */
static int attach_check_stray(struct attaching *attaching, const struct candidate *candidate,
			      struct error *err)
{
	const struct config *config = attaching->engine->config;
	const char *path = candidate->path;
	TRY(attach_check_owner(config, candidate->tier, path, &candidate->marker, err));
	if (config->discard_unflushed || config->recovering || !attach_has_copies(candidate))
		return 0;

	g_autoptr(GString) names = g_string_new(NULL);
	struct at_stake stake = {.names = names};
	TRY(local_open(path, LOCAL_COPIES, &stake.local, err));
	int r = local_scan(stake.local, attach_note_label, &stake);
	local_close(stake.local);
	if (r < 0)
		return error_sys(err, r, "cannot read %s", path);
	if (!stake.count)
		return 0;
	return error_set(
		err, -EUCLEAN,
		"the index in %s is gone, and the %s tier %s holds %" PRIu64
		" unflushed files: %s. Bring the "
		"index's disk back, or run 'tierfs recover' with the same options to bring them back "
		"without it, or mount with --discard-unflushed to give them up",
		config->index_path, tier_name(candidate->tier), path, stake.count, names->str);
}

/* Whether it still has the copies that the index has under its number, or will have once it is back. */
static bool attach_is_known(const struct attaching *attaching, const struct candidate *candidate)
{
	const struct drive_record *record = &attaching->meta->drives[candidate->drive->number];
	if (candidate->away)
		return record->instance[0] && record->path_hash == numbering_path_hash(candidate->path);
	return attach_has_copies(candidate) && g_str_equal(candidate->marker.instance, record->instance);
}

/* Which of the index's drives are not here. With `even_away`, those that may yet come count too. */
static void attach_find_lost(struct attaching *attaching, bool even_away, bool ret_lost[DRIVES_MAX])
{
	for (unsigned number = 0; number < DRIVES_MAX; number++)
		ret_lost[number] = attaching->meta->drives[number].instance[0];
	FOR_EACH_CANDIDATE (candidate, attaching)
		if (attach_is_known(attaching, candidate) && !(candidate->away && even_away))
			ret_lost[candidate->drive->number] = false;
}

static int attach_check_lost(struct attaching *attaching, const struct drive *drive, struct error *err)
{
	struct engine *engine = attaching->engine;
	g_autoptr(GString) names = g_string_new(NULL);
	struct at_stake stake = {.engine = engine, .drive = drive->number, .names = names};
	TRY(index_scan_unflushed(engine->index, attach_note_unflushed, &stake));
	if (!stake.count || engine->config->discard_unflushed)
		return 0;
	/* Another directory may have been given its number. */
	uint64_t hash = attaching->meta->drives[drive->number].path_hash;
	bool named = drive->path && (!hash || hash == numbering_path_hash(drive->path));
	g_autofree char *what =
		named ? g_strdup_printf("the %s tier %s", tier_name(drive->tier), drive->path)
		      : g_strdup_printf(engine_has_tier(engine, drive->tier) ? "a drive of the %s tier"
									     : "the %s tier",
					tier_name(drive->tier));
	return error_set(err, -EUCLEAN,
			 "%s is missing or was wiped, and held %" PRIu64
			 " unflushed files: %s. Bring it back, "
			 "or mount with --discard-unflushed to give them up",
			 what, stake.count, names->str);
}

static int attach_note_entries(void *any, const struct store_entry *entries, size_t count)
{
	*(bool *)any |= count > 0;
	return count ? -ECANCELED : 0;
}

static bool attach_note_copy(void *any, struct local_name name)
{
	*(bool *)any = true;
	return false;
}

/* An unmounted disk leaves an empty directory behind, which must not pass for a cold tier with no files. */
static int attach_check_cold(struct attaching *attaching, struct error *err)
{
	struct engine *engine = attaching->engine;
	struct store *store = engine->store;
	if (store->remote)
		return attaching->fresh ? store->ops->check(store, err) : 0;

	bool had_files = engine->index && names_any_cold_key(engine->index, ""), has_files = false;
	FOR_EACH_CANDIDATE (candidate, attaching) {
		struct local *local;
		if (!attaching->fresh || !attach_has_copies(candidate))
			continue;
		TRY(local_open(candidate->path, LOCAL_COPIES, &local, err));
		local_scan(local, attach_note_copy, &had_files);
		local_close(local);
	}
	struct object object;
	struct store_details details;
	if (!had_files || store->ops->stat(store, STORE_PRIVATE, &object, &details, err) == 0)
		return 0;
	int r = store->ops->list(store, "", attach_note_entries, &has_files, NULL, err);
	if (has_files || r < 0)
		return has_files ? 0 : r;
	return error_set(err, -ENOENT,
			 "the cold directory %s is empty, but held files at the last mount; is its disk "
			 "mounted? If it was "
			 "emptied on purpose, create .tierfs in it",
			 store->name);
}

/* A live mount is better served by a damaged index than by none. */
static int attach_check_sound(struct attaching *attaching, struct error *err)
{
	struct engine *engine = attaching->engine;
	struct totals totals = index_totals(engine->index);
	if (engine->handover->resumed)
		return 0;
	if (index_is_damaged(engine->index))
		return index_refuse(attaching->database, "a read of it has failed before", err);
	bool small = totals.files + totals.directories <= VERIFIED_FILES_MAX;
	return small || engine->config->recovering ? index_verify(engine->index, err) : 0;
}

/* An index that has gone back in time would repeat old deletes, and take newer files for litter. */
static int attach_check_current(struct attaching *attaching, const struct candidate *candidate,
				struct error *err)
{
	struct engine *engine = attaching->engine;
	struct local *local;
	if (!attach_has_copies(candidate))
		return 0;
	TRY(local_open(candidate->path, LOCAL_COPIES, &local, err));
	uint64_t synced_position = local_get_synced_position(local);
	local_close(local);
	if (synced_position <= index_position(engine->index))
		return 0;
	return index_refuse(attaching->database,
			    "it lacks changes that it once had: it is an old copy, or its log was cut short",
			    err);
}

static int attach_open_index(struct attaching *attaching, struct error *err)
{
	struct engine *engine = attaching->engine;
	TRY(index_open(attaching->database, engine->config->memory_bytes, &engine->index, err));
	int r = index_get_meta(engine->index, attaching->meta);
	if (r == -EIO)
		return index_refuse(attaching->database, "its first records cannot be read", err);
	TRY(attach_check_sound(attaching, err));
	attaching->fresh = r == -ENOENT;
	/* A symlink to a disk that is away does not resolve as it did. */
	if (!engine->handover->resumed && !engine->config->relocating &&
	    strcmp(attaching->meta->cold, attaching->cold) != 0)
		return tier_record_refuse_cold(engine->config, "index in", engine->config->index_path,
					       attaching->meta->cold, err);
	return 0;
}

static int attach_open_store(struct engine *engine, const struct meta *meta, struct error *err)
{
	engine->store_path = g_build_filename(engine->config->index_path, "store", NULL);
	return store_open(&(struct store_setup){&engine->config->cold,
						engine->budget,
						engine->node,
						engine->store_path,
						&engine->handover->cold,
						{meta->cold_root, meta->cold_since_ns},
						engine->config->stall_ns},
			  &engine->store, err);
}

static int attach_check(struct attaching *attaching, struct error *err)
{
	struct engine *engine = attaching->engine;
	const struct config *config = engine->config;
	struct absences absences;
	TRY(absence_survey(config, &absences, err));
	FOR_EACH_CANDIDATE (candidate, attaching) {
		candidate->away = absences.away[candidate->tier][candidate->position];
		int r = candidate->away ? -ENOENT : marker_read(candidate->path, &candidate->marker, err);
		if (r < 0 && r != -ENOENT)
			return r;
		candidate->marked = r == 0;
	}
	g_autofree char *unfinished = g_build_filename(config->index_path, RECOVER_UNFINISHED, NULL);
	if (!config->recovering && access(unfinished, F_OK) == 0)
		return error_set(err, -EBUSY, "the index in %s is half rebuilt; run 'tierfs recover' again",
				 config->index_path);
	if (index_exists(attaching->database))
		TRY(attach_open_index(attaching, err));
	else if (index_has_remains(attaching->database))
		return index_refuse(attaching->database, "its file CURRENT is missing", err);
	g_strlcpy(engine->node, attaching->meta->node, sizeof(engine->node));

	TRY(numbering_assign(engine, attaching->meta, attaching->candidates, attaching->count, err));
	FOR_EACH_CANDIDATE (candidate, attaching) {
		if (attach_is_stray(attaching, candidate))
			TRY(attach_check_stray(attaching, candidate, err));
		else if (engine->index)
			TRY(attach_check_current(attaching, candidate, err));
	}
	bool lost[DRIVES_MAX];
	attach_find_lost(attaching, true, lost);
	for (unsigned number = 0; number < DRIVES_MAX; number++)
		if (lost[number])
			TRY(attach_check_lost(attaching, &engine->drives[number], err));
	TRY(attach_open_store(engine, attaching->meta, err));
	return attach_check_cold(attaching, err);
}

static int attach_create_index(struct attaching *attaching, struct error *err)
{
	struct engine *engine = attaching->engine;
	const struct config_cold *cold = &engine->config->cold;
	struct object root = {
		.attributes = {S_IFDIR | cold->directory_mode, cold->uid, cold->gid, clock_wall_ns()}};
	struct store_details details;
	if (!engine->store->remote)
		TRY(engine->store->ops->stat(engine->store, "", &root, &details, err));
	if (!engine->index)
		TRY(index_open(attaching->database, engine->config->memory_bytes, &engine->index, err));

	struct inode inode;
	names_init_inode(&inode, ROOT_INO, &root.attributes);
	inode.names = 1;
	inode.unlisted = true;
	TRANSACTION(engine->index);
	index_add_inode(engine->index, &inode);
	index_put_meta(engine->index, attaching->meta);
	return index_commit(engine->index, err);
}

/* Makes a directory ours. The index learns its instance last, so that a crash here only repeats this. */
static int attach_drive(struct attaching *attaching, struct candidate *candidate, struct error *err)
{
	struct engine *engine = attaching->engine;
	struct drive *drive = candidate->drive;
	struct marker *marker = &candidate->marker;
	struct drive_record *record = &attaching->meta->drives[drive->number];
	bool stray = attach_is_stray(attaching, candidate), known = attach_is_known(attaching, candidate);
	/* Copies of a drive that was left out while the index went on without it are now nobody's. */
	attaching->meta->needs_sweep |= !known && !stray && attach_has_copies(candidate);
	if (stray && !engine->config->recovering)
		log_warning("the index of %s was lost; 'tierfs recover --node %s' restores the extended "
			    "attributes, hard links and pins in its backup",
			    drive_title(drive).text, marker->node);
	if (stray) {
		g_autofree char *copies = g_build_filename(drive->path, LOCAL_COPIES, NULL);
		g_autofree char *strays =
			g_strdup_printf("%s/" RECOVER_STRAYS "-%s", drive->path, marker->instance);
		if (rename(copies, strays) < 0 && errno != ENOENT)
			return error_sys(err, -errno, "cannot set aside %s", copies);
	}
	if (!known || strcmp(marker->index, engine->config->index_path) != 0) {
		if (!known)
			attach_random(marker->instance);
		drive_setup_fill_marker(drive, attaching->meta, marker);
		TRY(marker_write(drive->path, marker, err));
	}
	chmod(drive->path, 0700);
	TRY(local_open(drive->path, LOCAL_COPIES, &drive->local, err));
	if (!known && syncfs(drive->local->fd) < 0)
		return error_sys(err, -errno, "cannot sync %s", drive->path);
	g_strlcpy(record->instance, marker->instance, sizeof(record->instance));
	return drive_setup_measure(drive, err);
}

/* It keeps its copies, unless some are unflushed: those have been given up, or the mount would be refused. */
static void attach_away(struct attaching *attaching, struct drive *drive, bool *lost)
{
	struct drive_record *record = &attaching->meta->drives[drive->number];
	g_autoptr(GString) names = g_string_new(NULL);
	struct at_stake stake = {.engine = drive->engine, .drive = drive->number, .names = names};
	index_scan_unflushed(drive->engine->index, attach_note_unflushed, &stake);
	*lost |= stake.count > 0;
	if (!record->instance[0])
		attach_random(record->instance);
	drive_setup_leave_away(drive, "is on a disk that is not mounted, or cannot be read");
}

/* Jobs are waiting, and the kernel holds our inode numbers. So the index is needed, and only that. */
static int attach_resume(struct attaching *attaching, struct error *err)
{
	struct engine *engine = attaching->engine;
	if (index_exists(attaching->database))
		TRY(attach_open_index(attaching, err));
	if (attaching->fresh)
		return error_set(err, -ENOENT, "the index in %s is gone; is its disk mounted?",
				 engine->config->index_path);
	g_strlcpy(engine->node, attaching->meta->node, sizeof(engine->node));
	TRY(attach_open_store(engine, attaching->meta, err));
	mkdir(engine->store_path, 0700);
	if (!engine->store->remote)
		health_check_cold(engine, err);

	/* With no marker read yet, each gets the number that its path had. */
	TRY(numbering_assign(engine, attaching->meta, attaching->candidates, attaching->count, err));
	FOR_EACH_CANDIDATE (candidate, attaching) {
		struct drive *drive = candidate->drive;
		drive->drained = attaching->meta->drives[drive->number].drained;
		candidate->marked = local_mount_id(AT_FDCWD, drive->path) == drive->handover->mount_id &&
				    marker_read(drive->path, &candidate->marker, err) == 0;
		if (!attach_is_known(attaching, candidate) ||
		    local_open(drive->path, LOCAL_COPIES, &drive->local, err) < 0)
			drive_setup_leave_away(drive, "is not as it was before the restart");
		else if (drive_setup_measure(drive, err) < 0)
			health_fail(drive, err->text);
		else if (drive->handover->failing)
			health_fail(drive, "it was failing before the restart");
	}
	return 0;
}

/* A mount needs a hot drive, so if it is given only drained ones, they are wanted again. */
static void attach_keep_hot_open(struct engine *engine, struct meta *meta)
{
	FOR_EACH_DRIVE_OF (drive, engine, TIER_HOT)
		if (!drive->drained)
			return;
	FOR_EACH_DRIVE_OF (drive, engine, TIER_HOT)
		drive->drained = meta->drives[drive->number].drained = false;
}

int attach_tiers(struct engine *engine, struct meta *ret_meta, bool ret_lost[DRIVES_MAX], struct error *err)
{
	/* After a restart it is not needed, and its server may be down. */
	g_autofree char *cold = engine->handover->resumed ? g_strdup("") : marker_cold_name(engine->config);
	g_autofree char *database = g_build_filename(engine->config->index_path, "db", NULL);
	g_autofree struct attaching *attaching = g_new0(struct attaching, 1);
	*attaching = (struct attaching){
		.engine = engine, .cold = cold, .database = database, .fresh = true, .meta = ret_meta};
	memset(ret_meta, 0, sizeof(*ret_meta));
	attach_random(ret_meta->node);
	ret_meta->scrub_ns = clock_wall_ns();
	g_strlcpy(ret_meta->cold, cold, sizeof(ret_meta->cold));
	memset(ret_lost, 0, DRIVES_MAX * sizeof(bool));
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		for (unsigned i = 0; i < engine->config->local[tier].drives; i++)
			attaching->candidates[attaching->count++] =
				(struct candidate){tier, i, engine->config->local[tier].paths[i]};
	ballast_release(engine->config);
	TRY(engine->handover->resumed ? attach_resume(attaching, err) : attach_check(attaching, err));
	if (!engine->config->relocating) {
		ret_meta->cold_root = engine->store->origin.root;
		ret_meta->cold_since_ns = engine->store->origin.since_ns;
	}
	if (engine->handover->resumed)
		return 0;

	chmod(engine->config->index_path, 0700);
	mkdir(engine->store_path, 0700);
	if (attaching->fresh)
		TRY(attach_create_index(attaching, err));
	attach_find_lost(attaching, false, ret_lost);
	for (unsigned number = 0; number < DRIVES_MAX; number++)
		if (ret_lost[number])
			ret_meta->drives[number] = (struct drive_record){0};
	FOR_EACH_CANDIDATE (candidate, attaching) {
		struct drive *drive = candidate->drive;
		struct drive_record *record = &ret_meta->drives[drive->number];
		if (candidate->away)
			attach_away(attaching, drive, &ret_lost[drive->number]);
		else
			TRY(attach_drive(attaching, candidate, err));
		record->path_hash = numbering_path_hash(drive->path);
		drive->drained = record->drained;
	}
	attach_keep_hot_open(engine, ret_meta);
	return 0;
}
