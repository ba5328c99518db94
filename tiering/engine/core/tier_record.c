#include "tier_record.h"

#include "base/scope.h"
#include "disks.h"
#include "marker.h"

#define RECORD_FORMAT 1
#define RECORD_GROUP "mount"
#define STATE_OF_ROOT "/var/lib/tierfs"

struct tier_record {
	const struct config *config;
	char *path;
	GKeyFile *file;
	bool on_own_disk;
};

/* One of a mount's directories. */
struct site {
	const char *name, *path;
	enum tier tier; /* TIER_COLD for the index. */
	unsigned position;
	char group[16];
};

/* Steps through the drives and then the index, starting from {0}. */
static bool site_next(const struct config *config, struct site *site)
{
	if (site->tier == TIER_COLD)
		return false;
	site->position += site->path != NULL;
	for (; site->tier < LOCAL_TIERS && site->position >= config->local[site->tier].drives; site->tier++)
		site->position = 0;
	site->name = site->tier < LOCAL_TIERS ? tier_name(site->tier) : "index";
	site->path = site->tier < LOCAL_TIERS ? config->local[site->tier].paths[site->position]
					      : config->index_path;
	if (site->position)
		g_snprintf(site->group, sizeof(site->group), "%s %u", site->name, site->position + 1);
	else
		g_strlcpy(site->group, site->name, sizeof(site->group));
	return true;
}

/* If the directory has nothing of ours in it, the group in which it is recorded; or NULL. The caller frees
 * it. */
static char *site_find_bare(GKeyFile *file, const struct site *site)
{
	g_autofree char *sign =
		g_build_filename(site->path, site->tier < LOCAL_TIERS ? MARKER_NAME : "db", NULL);
	if (access(sign, F_OK) == 0 || errno != ENOENT)
		return NULL;
	g_auto(GStrv) groups = g_key_file_get_groups(file, NULL);
	for (char **group = groups; *group; group++) {
		g_autofree char *recorded = marker_get_text(file, *group, "path");
		if (g_strcmp0(site->path, recorded) == 0)
			return g_strdup(*group);
	}
	return NULL;
}

/* Many nodes may share a home directory, and name their disks alike. */
static char *tier_record_path(const char *index_path)
{
	const char *chosen = g_getenv("TIERFS_STATE_DIR"), *of_user = g_getenv("XDG_STATE_HOME");
	g_autofree char *directory =
		chosen && *chosen     ? g_strdup(chosen)
		: geteuid() == 0      ? g_strdup(STATE_OF_ROOT)
		: of_user && *of_user ? g_build_filename(of_user, "tierfs", NULL)
				      : g_build_filename(g_get_home_dir(), ".local/state/tierfs", NULL);
	g_autofree char *owner = g_strconcat(geteuid() == 0 ? "" : g_get_host_name(), ":", index_path, NULL);
	g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, owner, -1);
	return g_strdup_printf("%s/%.16s.tiers", directory, hash);
}

bool tier_record_exists(const char *index_path)
{
	g_autofree char *path = tier_record_path(index_path);
	return access(path, F_OK) == 0;
}

/* Leaves the file empty if there is no record. */
static int tier_record_load(const struct config *config, GKeyFile *file, struct error *err)
{
	g_autofree char *path = tier_record_path(config->index_path);
	g_key_file_load_from_file(file, path, G_KEY_FILE_NONE, NULL);
	if (g_key_file_get_integer(file, RECORD_GROUP, "format", NULL) > RECORD_FORMAT)
		return error_set(err, -EPROTO,
				 "%s is of a newer format than this tierfs reads; upgrade tierfs", path);
	return 0;
}

struct tier_record *tier_record_new(const struct config *config)
{
	g_autoptr(GKeyFile) before = g_key_file_new();
	tier_record_load(config, before, NULL);
	struct tier_record *record = g_new(struct tier_record, 1);
	*record = (struct tier_record){config, tier_record_path(config->index_path), g_key_file_new()};
	g_key_file_set_integer(record->file, RECORD_GROUP, "format", RECORD_FORMAT);
	for (struct site site = {0}; site_next(config, &site);) {
		g_autofree char *away = site_find_bare(before, &site);
		g_autofree char *disk =
			away ? marker_get_text(before, away, "disk") : disks_mount_point(site.path);
		marker_set_text(record->file, site.group, "path", site.path);
		marker_set_text(record->file, site.group, "disk", disk ? disk : "");
		record->on_own_disk |= disk && *disk;
	}
	return record;
}

void tier_record_free(struct tier_record *record)
{
	g_key_file_unref(record->file);
	g_free(record->path);
	g_free(record);
}

int tier_record_save(struct tier_record *record, const struct unflushed *unflushed, bool stopped,
		     struct error *err)
{
	if (stopped && !unflushed->any && !record->on_own_disk)
		return unlink(record->path) < 0 && errno != ENOENT
			       ? error_sys(err, -errno, "cannot remove %s", record->path)
			       : 0;
	marker_set_text(record->file, RECORD_GROUP, "unflushed", unflushed->any ? unflushed->names : "");
	for (struct site site = {0}; site_next(record->config, &site) && site.tier < LOCAL_TIERS;)
		g_key_file_set_boolean(record->file, site.group, "unflushed",
				       unflushed->on_drive[site.tier][site.position]);
	g_autofree char *directory = g_path_get_dirname(record->path);
	if (g_mkdir_with_parents(directory, 0700) < 0)
		return error_sys(err, -errno, "cannot create %s", directory);
	return marker_save(record->file, record->path, err);
}

static int site_refuse_loss(const struct site *site, const char *names, struct error *err)
{
	return error_set(err, -EUCLEAN,
			 "the %s tier %s is missing or was wiped, and changes had not reached the cold tier: "
			 "%s. Bring its disk back, or mount with --discard-unflushed to give them up",
			 site->name, site->path, names);
}

static int site_check_disk(GKeyFile *file, const struct site *site, struct error *err)
{
	g_autofree char *group = site_find_bare(file, site);
	if (!group)
		return 0;
	g_autofree char *was = marker_get_text(file, group, "disk");
	g_autofree char *now = disks_mount_point(site->path);
	/* A disk that is mounted in its place, or further in, is its replacement. */
	if (!was || !*was || (now && !(g_str_has_prefix(was, now) && was[strlen(now)] == '/')))
		return 0;
	g_autofree char *names = marker_get_text(file, RECORD_GROUP, "unflushed");
	bool at_stake = names && *names;
	return error_set(
		err, -ENODEV,
		"the %s directory %s was on a disk at %s, which is not mounted%s%s. Mount that first; "
		"or if it is gone for good, mount once with --discard-unflushed",
		site->name, site->path, was, at_stake ? ", and changes had not reached the cold tier: " : "",
		at_stake ? names : "");
}

int tier_record_check_disk(const struct config *config, const char *path, struct error *err)
{
	g_autoptr(GKeyFile) file = g_key_file_new();
	TRY(tier_record_load(config, file, err));
	for (struct site site = {0}; site_next(config, &site);)
		if (g_str_equal(site.path, path))
			TRY(site_check_disk(file, &site, err));
	return 0;
}

int tier_record_check(const struct config *config, struct error *err)
{
	g_autoptr(GKeyFile) file = g_key_file_new();
	TRY(tier_record_load(config, file, err));
	g_autofree char *names = marker_get_text(file, RECORD_GROUP, "unflushed");
	if (config->discard_unflushed || config->recovering || !names || !*names)
		return 0;
	struct site bare = {0};
	for (struct site site = {0}; site_next(config, &site);) {
		g_autofree char *group = site_find_bare(file, &site);
		if (group && site.tier == TIER_COLD && bare.path)
			return site_refuse_loss(&bare, names, err);
		if (group && !bare.path)
			bare = site;
	}
	return 0;
}

int tier_record_check_tiers(const struct config *config, struct error *err)
{
	g_autoptr(GKeyFile) file = g_key_file_new();
	TRY(tier_record_load(config, file, err));
	g_autofree char *names = marker_get_text(file, RECORD_GROUP, "unflushed");
	for (struct site site = {0};
	     names && *names && !config->discard_unflushed && site_next(config, &site);) {
		g_autofree char *group = site_find_bare(file, &site);
		if (group && g_key_file_get_boolean(file, group, "unflushed", NULL))
			return site_refuse_loss(&site, names, err);
	}
	return 0;
}

int tier_record_refuse_cold(const struct config *config, const char *role, const char *path,
			    const char *owner, struct error *err)
{
	g_autoptr(GKeyFile) file = g_key_file_new();
	tier_record_load(config, file, NULL);
	g_autofree char *names = marker_get_text(file, RECORD_GROUP, "unflushed");
	bool at_stake = names && *names;
	return error_set(
		err, -EEXIST,
		"the %s %s belongs to another mount, of %s%s%s. If %s is a copy of that, run 'tierfs "
		"relocate' with the same options; otherwise name another directory",
		role, path, owner, at_stake ? ", and has unflushed changes: " : "", at_stake ? names : "",
		config->cold.path);
}
