/* Opening the tiers and the index, and refusing those that do not belong together. */
#include "base/log.h"
#include "mover/health.h"
#include "mover/namespace/names.h"
#include "mover/repair/ballast.h"
#include "mover/repair/probe.h"
#include "mover/repair/recover.h"

#include <fcntl.h>
#include <stdio.h>

#define NAMES_SHOWN 10
/* A larger index would take too long to read at each mount. */
#define VERIFIED_FILES_MAX 100000

struct attaching {
	struct tiers *tiers;
	char *cold, *database;
	struct marker markers[LOCAL_TIERS];
	bool marked[LOCAL_TIERS];
	bool fresh; /* There is no index yet. */
	struct meta *meta;
};

/* Unflushed files that a refusal names. */
struct at_stake {
	struct tiers *tiers;
	struct local *local;
	enum tier tier;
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
	if (index_get_content(stake->tiers->index, id, &content) == 0 && content.copy.tier == stake->tier &&
	    names_key_of(stake->tiers->index, content.ino, &key) == 0)
		at_stake_add(stake, key);
	return true;
}

static bool attach_note_label(void *arg, struct local_name name)
{
	struct at_stake *stake = arg;
	struct local_label label;
	AUTO_CLOSE int fd = local_open_copy(stake->local, name, O_RDONLY);
	if (fd >= 0 && local_get_label(fd, &label) == 0 && !label.flushed)
		at_stake_add(stake, label.key[0] ? label.key : "a file with no name");
	return true;
}

static bool attach_has_copies(const struct attaching *attaching, enum tier tier)
{
	const char *path = attaching->tiers->config->local[tier].path;
	g_autofree char *copies = attaching->marked[tier] ? g_build_filename(path, LOCAL_COPIES, NULL) : NULL;
	return copies && access(copies, F_OK) == 0;
}

static bool attach_is_stray(const struct attaching *attaching, enum tier tier)
{
	return attaching->marked[tier] && strcmp(attaching->markers[tier].node, attaching->meta->node) != 0;
}

/* An index whose disk has died may be rebuilt in another place. */
static int attach_check_owner(const struct config *config, enum tier tier, const struct marker *marker,
			      struct error *err)
{
	g_autofree char *database = g_build_filename(marker->index, "db", NULL);
	if (strcmp(marker->index, config->index_path) == 0 || (config->recovering && !index_exists(database)))
		return 0;
	return error_set(err, -EEXIST,
			 "the %s tier %s belongs to another mount, whose index is %s; name another directory",
			 tier_name(tier), config->local[tier].path, marker->index);
}

int attach_check_rebuild(const struct config *config, struct error *err)
{
	struct marker marker;
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (config->local[tier].path && marker_read(config->local[tier].path, &marker, err) == 0)
			TRY(attach_check_owner(config, tier, &marker, err));
	return 0;
}

/* A tier whose index is gone is ours if that index was where ours is, and holds nothing unflushed. */
static int attach_check_stray(struct attaching *attaching, enum tier tier, struct error *err)
{
	const struct config *config = attaching->tiers->config;
	const char *path = config->local[tier].path;
	TRY(attach_check_owner(config, tier, &attaching->markers[tier], err));
	if (config->discard_unflushed || config->recovering || !attach_has_copies(attaching, tier))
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
		config->index_path, tier_name(tier), path, stake.count, names->str);
}

static bool attach_is_lost(const struct attaching *attaching, enum tier tier)
{
	const char *instance = attaching->meta->tier_instance[tier];
	return instance[0] && (!attach_has_copies(attaching, tier) ||
			       strcmp(attaching->markers[tier].instance, instance) != 0);
}

static int attach_check_lost(struct attaching *attaching, enum tier tier, struct error *err)
{
	struct tiers *tiers = attaching->tiers;
	const char *path = tiers->config->local[tier].path;
	g_autoptr(GString) names = g_string_new(NULL);
	struct at_stake stake = {.tiers = tiers, .tier = tier, .names = names};
	TRY(index_scan_unflushed(tiers->index, attach_note_unflushed, &stake));
	if (!stake.count || tiers->config->discard_unflushed)
		return 0;
	return error_set(err, -EUCLEAN,
			 "the %s tier%s%s is missing or was wiped, and held %" PRIu64
			 " unflushed files: %s. Bring it back, "
			 "or mount with --discard-unflushed to give them up",
			 tier_name(tier), path ? " " : "", path ? path : "", stake.count, names->str);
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
	struct tiers *tiers = attaching->tiers;
	struct store *store = tiers->store;
	if (store->remote)
		return attaching->fresh ? store->ops->check(store, err) : 0;

	bool had_files = tiers->index && names_any_seen(tiers->index, ""), has_files = false;
	for (int tier = 0; tier < LOCAL_TIERS && attaching->fresh; tier++) {
		struct local *local;
		if (!attach_has_copies(attaching, tier))
			continue;
		TRY(local_open(tiers->config->local[tier].path, LOCAL_COPIES, &local, err));
		local_scan(local, attach_note_copy, &had_files);
		local_close(local);
	}
	struct object object;
	struct store_details details;
	if (!had_files || store->ops->stat(store, STORE_PRIVATE, &object, &details, err) == 0)
		return 0;
	int r = store->ops->list(store, "", attach_note_entries, &has_files, err);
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
	struct tiers *tiers = attaching->tiers;
	struct totals totals = index_totals(tiers->index);
	if (tiers->legacy->resumed)
		return 0;
	if (index_is_damaged(tiers->index))
		return index_refuse(attaching->database, "a read of it has failed before", err);
	bool small = totals.files + totals.directories <= VERIFIED_FILES_MAX;
	return small || tiers->config->recovering ? index_verify(tiers->index, err) : 0;
}

/* An index that has gone back in time would repeat old deletes, and take newer files for litter. */
static int attach_check_current(struct attaching *attaching, enum tier tier, struct error *err)
{
	struct tiers *tiers = attaching->tiers;
	struct local *local;
	if (!attach_has_copies(attaching, tier))
		return 0;
	TRY(local_open(tiers->config->local[tier].path, LOCAL_COPIES, &local, err));
	uint64_t witness = local_get_witness(local);
	local_close(local);
	if (witness <= index_position(tiers->index))
		return 0;
	return index_refuse(attaching->database,
			    "it lacks changes that it once had: it is an old copy, or its log was cut short",
			    err);
}

void attach_leave_witness(struct tiers *tiers, enum tier tier)
{
	struct tier_state *state = &tiers->tier[tier];
	uint64_t position = index_synced_position(tiers->index);
	if (!state->local || position <= state->witnessed_position)
		return;
	state->witnessed_position = position;
	local_set_witness(state->local, position);
}

static int attach_open_index(struct attaching *attaching, struct error *err)
{
	struct tiers *tiers = attaching->tiers;
	TRY(index_open(attaching->database, tiers->config->memory_bytes, &tiers->index, err));
	int r = index_get_meta(tiers->index, attaching->meta);
	if (r == -EIO)
		return index_refuse(attaching->database, "its first records cannot be read", err);
	TRY(attach_check_sound(attaching, err));
	attaching->fresh = r == -ENOENT;
	/* A symlink to a disk that is away does not resolve as it did. */
	if (!tiers->legacy->resumed && strcmp(attaching->meta->cold, attaching->cold) != 0)
		return error_set(err, -EEXIST,
				 "the index in %s belongs to another mount, of %s; name another directory",
				 tiers->config->index_path, attaching->meta->cold);
	return 0;
}

static int attach_open_store(struct tiers *tiers, struct error *err)
{
	tiers->store_path = g_build_filename(tiers->config->index_path, "store", NULL);
	return store_open(&(struct store_setup){&tiers->config->cold, tiers->budget, tiers->node,
						tiers->store_path, &tiers->legacy->cold},
			  &tiers->store, err);
}

static int attach_check(struct attaching *attaching, struct error *err)
{
	struct tiers *tiers = attaching->tiers;
	const struct config *config = tiers->config;
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		const char *path = config->local[tier].path;
		int r = path ? marker_read(path, &attaching->markers[tier], err) : -ENOENT;
		if (r < 0 && r != -ENOENT)
			return r;
		attaching->marked[tier] = r == 0;
	}
	g_autofree char *unfinished = g_build_filename(config->index_path, RECOVER_UNFINISHED, NULL);
	if (!config->recovering && access(unfinished, F_OK) == 0)
		return error_set(err, -EBUSY, "the index in %s is half rebuilt; run 'tierfs recover' again",
				 config->index_path);
	if (index_exists(attaching->database))
		TRY(attach_open_index(attaching, err));
	else if (index_has_remains(attaching->database))
		return index_refuse(attaching->database, "its file CURRENT is missing", err);
	g_strlcpy(tiers->node, attaching->meta->node, sizeof(tiers->node));

	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		if (attach_is_stray(attaching, tier))
			TRY(attach_check_stray(attaching, tier, err));
		else if (tiers->index)
			TRY(attach_check_current(attaching, tier, err));
		if (attach_is_lost(attaching, tier))
			TRY(attach_check_lost(attaching, tier, err));
	}
	TRY(attach_open_store(tiers, err));
	return attach_check_cold(attaching, err);
}

static int attach_create_index(struct attaching *attaching, struct error *err)
{
	struct tiers *tiers = attaching->tiers;
	const struct config_cold *cold = &tiers->config->cold;
	struct object root = {
		.attributes = {S_IFDIR | cold->directory_mode, cold->uid, cold->gid, clock_wall_ns()}};
	struct store_details details;
	if (!tiers->store->remote)
		TRY(tiers->store->ops->stat(tiers->store, "", &root, &details, err));
	if (!tiers->index)
		TRY(index_open(attaching->database, tiers->config->memory_bytes, &tiers->index, err));

	struct inode inode;
	names_init_inode(&inode, ROOT_INO, &root.attributes);
	inode.names = 1;
	inode.unlisted = true;
	TRANSACTION(tiers->index);
	index_add_inode(tiers->index, &inode);
	index_put_meta(tiers->index, attaching->meta);
	return index_commit(tiers->index, err);
}

void attach_describe(struct tiers *tiers, enum tier tier, struct marker *marker)
{
	g_autofree char *cold = claim_cold_name(tiers->config);
	g_strlcpy(marker->role, tier_name(tier), sizeof(marker->role));
	g_strlcpy(marker->node, tiers->node, sizeof(marker->node));
	g_strlcpy(marker->cold, cold, sizeof(marker->cold));
	g_strlcpy(marker->index, tiers->config->index_path, sizeof(marker->index));
}

int attach_measure(struct tiers *tiers, enum tier tier, struct error *err)
{
	const struct config_local *config = &tiers->config->local[tier];
	struct local_space space;
	int r = local_space(tiers->tier[tier].local, &space);
	if (r < 0)
		return error_sys(err, r, "cannot measure %s", config->path);
	tiers->tier[tier].capacity_bytes = units_amount_bytes(config->capacity, space.total_bytes);
	tiers->legacy->local[tier].mount_id = local_mount_id(tiers->tier[tier].local->fd, "");
	return 0;
}

/* Makes a directory ours. The index learns its instance last, so that a crash here only repeats this. */
static int attach_tier(struct attaching *attaching, enum tier tier, struct error *err)
{
	struct tiers *tiers = attaching->tiers;
	const struct config_local *config = &tiers->config->local[tier];
	struct marker *marker = &attaching->markers[tier];
	bool stray = attach_is_stray(attaching, tier);
	bool renew = !attaching->marked[tier] || stray || attach_is_lost(attaching, tier);
	if (stray && !tiers->config->recovering)
		log_warning(
			"the index of the %s tier was lost; 'tierfs recover --node %s' restores the extended "
			"attributes, hard links and pins in its backup",
			tier_name(tier), marker->node);
	if (stray) {
		g_autofree char *copies = g_build_filename(config->path, LOCAL_COPIES, NULL);
		g_autofree char *strays =
			g_strdup_printf("%s/" RECOVER_STRAYS "-%s", config->path, marker->instance);
		if (rename(copies, strays) < 0 && errno != ENOENT)
			return error_sys(err, -errno, "cannot set aside %s", copies);
	}
	if (renew || strcmp(marker->index, tiers->config->index_path) != 0) {
		if (renew)
			attach_random(marker->instance);
		attach_describe(tiers, tier, marker);
		TRY(marker_write(config->path, marker, err));
	}
	chmod(config->path, 0700);
	TRY(local_open(config->path, LOCAL_COPIES, &tiers->tier[tier].local, err));
	if (renew && syncfs(tiers->tier[tier].local->fd) < 0)
		return error_sys(err, -errno, "cannot sync %s", config->path);
	/* Copies of a tier that was away while the index went on without it are now nobody's. */
	attaching->meta->needs_sweep |=
		!renew && strcmp(attaching->meta->tier_instance[tier], marker->instance) != 0;
	g_strlcpy(attaching->meta->tier_instance[tier], marker->instance, sizeof(marker->instance));
	return attach_measure(tiers, tier, err);
}

/* Jobs are waiting, and the kernel holds our inode numbers. So the index is needed, and only that. */
static int attach_resume(struct attaching *attaching, struct error *err)
{
	struct tiers *tiers = attaching->tiers;
	if (index_exists(attaching->database))
		TRY(attach_open_index(attaching, err));
	if (attaching->fresh)
		return error_set(err, -ENOENT, "the index in %s is gone; is its disk mounted?",
				 tiers->config->index_path);
	g_strlcpy(tiers->node, attaching->meta->node, sizeof(tiers->node));
	TRY(attach_open_store(tiers, err));
	mkdir(tiers->store_path, 0700);
	if (!tiers->store->remote)
		health_check_cold(tiers, err);

	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		const char *path = tiers->config->local[tier].path;
		if (!path)
			continue;
		attaching->marked[tier] =
			local_mount_id(AT_FDCWD, path) == tiers->legacy->local[tier].mount_id &&
			marker_read(path, &attaching->markers[tier], err) == 0;
		if (attach_is_lost(attaching, tier) ||
		    local_open(path, LOCAL_COPIES, &tiers->tier[tier].local, err) < 0)
			probe_leave_away(tiers, tier);
		else if (attach_measure(tiers, tier, err) < 0)
			health_fail(tiers, tier, err->text);
		else if (tiers->legacy->local[tier].failing)
			health_fail(tiers, tier, "it was failing before the restart");
	}
	return 0;
}

int attach_tiers(struct tiers *tiers, struct meta *ret_meta, bool ret_lost[LOCAL_TIERS], struct error *err)
{
	g_autofree char *cold = claim_cold_name(tiers->config);
	g_autofree char *database = g_build_filename(tiers->config->index_path, "db", NULL);
	g_autofree struct attaching *attaching = g_new0(struct attaching, 1);
	*attaching = (struct attaching){
		.tiers = tiers, .cold = cold, .database = database, .fresh = true, .meta = ret_meta};
	memset(ret_meta, 0, sizeof(*ret_meta));
	attach_random(ret_meta->node);
	ret_meta->scrub_ns = clock_wall_ns();
	g_strlcpy(ret_meta->cold, cold, sizeof(ret_meta->cold));
	memset(ret_lost, 0, LOCAL_TIERS * sizeof(bool));
	ballast_release(tiers->config);
	if (tiers->legacy->resumed)
		return attach_resume(attaching, err);
	TRY(attach_check(attaching, err));

	chmod(tiers->config->index_path, 0700);
	mkdir(tiers->store_path, 0700);
	if (attaching->fresh)
		TRY(attach_create_index(attaching, err));
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		ret_lost[tier] = attach_is_lost(attaching, tier);
		if (tiers->config->local[tier].path)
			TRY(attach_tier(attaching, tier, err));
		else
			ret_meta->tier_instance[tier][0] = '\0';
	}
	return 0;
}
