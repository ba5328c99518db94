#include "attach.h"

#include "ballast.h"
#include "base/clock.h"
#include "base/log.h"
#include "engine/core/health.h"
#include "engine/core/marker.h"
#include "engine/core/tier_record.h"
#include "engine/repair/sweep.h"
#include "engine/state/names.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/verify.h"
#include "tier_setup.h"

#include <fcntl.h>

#define NAMES_SHOWN 10
/* A larger index would take too long to read at each mount. */
#define VERIFIED_FILES_MAX 100000

struct attaching {
	struct engine *engine;
	char *cold, *database;
	struct marker markers[LOCAL_TIERS];
	bool marked[LOCAL_TIERS];
	bool fresh; /* There is no index yet. */
	struct meta *meta;
};

/* Unflushed files that a refusal names. */
struct at_stake {
	struct engine *engine;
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
	if (index_get_content(stake->engine->index, id, &content) == 0 && content.copy.drive == stake->tier &&
	    names_key_of(stake->engine->index, content.ino, &key) == 0)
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
	const char *path = attaching->engine->config->local[tier].path;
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
	const struct config *config = attaching->engine->config;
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
	const char *instance = attaching->meta->drives[tier].instance;
	return instance[0] && (!attach_has_copies(attaching, tier) ||
			       strcmp(attaching->markers[tier].instance, instance) != 0);
}

static int attach_check_lost(struct attaching *attaching, enum tier tier, struct error *err)
{
	struct engine *engine = attaching->engine;
	const char *path = engine->config->local[tier].path;
	g_autoptr(GString) names = g_string_new(NULL);
	struct at_stake stake = {.engine = engine, .tier = tier, .names = names};
	TRY(index_scan_unflushed(engine->index, attach_note_unflushed, &stake));
	if (!stake.count || engine->config->discard_unflushed)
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
	struct engine *engine = attaching->engine;
	struct store *store = engine->store;
	if (store->remote)
		return attaching->fresh ? store->ops->check(store, err) : 0;

	bool had_files = engine->index && names_any_cold_key(engine->index, ""), has_files = false;
	for (int tier = 0; tier < LOCAL_TIERS && attaching->fresh; tier++) {
		struct local *local;
		if (!attach_has_copies(attaching, tier))
			continue;
		TRY(local_open(engine->config->local[tier].path, LOCAL_COPIES, &local, err));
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
static int attach_check_current(struct attaching *attaching, enum tier tier, struct error *err)
{
	struct engine *engine = attaching->engine;
	struct local *local;
	if (!attach_has_copies(attaching, tier))
		return 0;
	TRY(local_open(engine->config->local[tier].path, LOCAL_COPIES, &local, err));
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
						{meta->cold_root, meta->cold_since_ns}},
			  &engine->store, err);
}

static int attach_check(struct attaching *attaching, struct error *err)
{
	struct engine *engine = attaching->engine;
	const struct config *config = engine->config;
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
	g_strlcpy(engine->node, attaching->meta->node, sizeof(engine->node));

	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		if (attach_is_stray(attaching, tier))
			TRY(attach_check_stray(attaching, tier, err));
		else if (engine->index)
			TRY(attach_check_current(attaching, tier, err));
		if (attach_is_lost(attaching, tier))
			TRY(attach_check_lost(attaching, tier, err));
	}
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
static int attach_tier(struct attaching *attaching, enum tier tier, struct error *err)
{
	struct engine *engine = attaching->engine;
	const struct config_local *config = &engine->config->local[tier];
	struct marker *marker = &attaching->markers[tier];
	bool stray = attach_is_stray(attaching, tier);
	bool renew = !attaching->marked[tier] || stray || attach_is_lost(attaching, tier);
	if (stray && !engine->config->recovering)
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
	if (renew || strcmp(marker->index, engine->config->index_path) != 0) {
		if (renew)
			attach_random(marker->instance);
		tier_fill_marker(&engine->drives[tier], attaching->meta, marker);
		TRY(marker_write(config->path, marker, err));
	}
	chmod(config->path, 0700);
	TRY(local_open(config->path, LOCAL_COPIES, &engine->drives[tier].local, err));
	if (renew && syncfs(engine->drives[tier].local->fd) < 0)
		return error_sys(err, -errno, "cannot sync %s", config->path);
	/* Copies of a tier that was away while the index went on without it are now nobody's. */
	attaching->meta->needs_sweep |=
		!renew && strcmp(attaching->meta->drives[tier].instance, marker->instance) != 0;
	g_strlcpy(attaching->meta->drives[tier].instance, marker->instance, sizeof(marker->instance));
	return tier_measure(&engine->drives[tier], err);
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

	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		const char *path = engine->config->local[tier].path;
		if (!path)
			continue;
		attaching->marked[tier] =
			local_mount_id(AT_FDCWD, path) == engine->handover->drives[tier].mount_id &&
			marker_read(path, &attaching->markers[tier], err) == 0;
		if (attach_is_lost(attaching, tier) ||
		    local_open(path, LOCAL_COPIES, &engine->drives[tier].local, err) < 0)
			tier_leave_away(&engine->drives[tier]);
		else if (tier_measure(&engine->drives[tier], err) < 0)
			health_fail(&engine->drives[tier], err->text);
		else if (engine->handover->drives[tier].failing)
			health_fail(&engine->drives[tier], "it was failing before the restart");
	}
	return 0;
}

int attach_tiers(struct engine *engine, struct meta *ret_meta, bool ret_lost[DRIVES_MAX], struct error *err)
{
	g_autofree char *cold = marker_cold_name(engine->config);
	g_autofree char *database = g_build_filename(engine->config->index_path, "db", NULL);
	g_autofree struct attaching *attaching = g_new0(struct attaching, 1);
	*attaching = (struct attaching){
		.engine = engine, .cold = cold, .database = database, .fresh = true, .meta = ret_meta};
	memset(ret_meta, 0, sizeof(*ret_meta));
	attach_random(ret_meta->node);
	ret_meta->scrub_ns = clock_wall_ns();
	g_strlcpy(ret_meta->cold, cold, sizeof(ret_meta->cold));
	memset(ret_lost, 0, DRIVES_MAX * sizeof(bool));
	for (unsigned number = 0; number < DRIVES_MAX; number++)
		engine->drives[number] = (struct drive){engine, number, drive_number_tier(number)};
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		engine->drives[tier].path = engine->config->local[tier].path;
		engine->drives[tier].handover = &engine->handover->drives[tier];
		engine->tier[tier].drives = engine->config->local[tier].path != NULL;
	}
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
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		ret_lost[tier] = attach_is_lost(attaching, tier);
		if (engine->config->local[tier].path)
			TRY(attach_tier(attaching, tier, err));
		else
			ret_meta->drives[tier].instance[0] = '\0';
	}
	return 0;
}
