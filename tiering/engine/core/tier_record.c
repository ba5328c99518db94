#include "tier_record.h"

#include "base/scope.h"
#include "disks.h"
#include "marker.h"

#define RECORD_FORMAT 1
#define RECORD_GROUP "mount"
#define STATE_OF_ROOT "/var/lib/tierfs"
#define SITES (LOCAL_TIERS + 1)

struct tier_record {
	char *path;
	GKeyFile *file;
	bool on_own_disk;
};

/* A tier, or after them the index. */
static const char *site_name(int site)
{
	return site < LOCAL_TIERS ? tier_name(site) : "index";
}

static const char *site_path(const struct config *config, int site)
{
	return site < LOCAL_TIERS ? config->local[site].path : config->index_path;
}

/* Many nodes may share a home directory, and name their disks alike. */
static char *tier_record_path(const struct config *config)
{
	const char *chosen = g_getenv("TIERFS_STATE_DIR"), *of_user = g_getenv("XDG_STATE_HOME");
	g_autofree char *directory =
		chosen && *chosen     ? g_strdup(chosen)
		: geteuid() == 0      ? g_strdup(STATE_OF_ROOT)
		: of_user && *of_user ? g_build_filename(of_user, "tierfs", NULL)
				      : g_build_filename(g_get_home_dir(), ".local/state/tierfs", NULL);
	g_autofree char *owner =
		g_strconcat(geteuid() == 0 ? "" : g_get_host_name(), ":", config->index_path, NULL);
	g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, owner, -1);
	return g_strdup_printf("%s/%.16s.tiers", directory, hash);
}

struct tier_record *tier_record_new(const struct config *config)
{
	struct tier_record *record = g_new(struct tier_record, 1);
	*record = (struct tier_record){tier_record_path(config), g_key_file_new()};
	g_key_file_set_integer(record->file, RECORD_GROUP, "format", RECORD_FORMAT);
	for (int site = 0; site < SITES; site++) {
		const char *path = site_path(config, site);
		if (!path)
			continue;
		g_autofree char *disk = disks_mount_point(path);
		marker_set_text(record->file, site_name(site), "path", path);
		marker_set_text(record->file, site_name(site), "disk", disk ? disk : "");
		record->on_own_disk |= disk != NULL;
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
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		g_key_file_set_boolean(record->file, tier_name(tier), "unflushed", unflushed->on_tier[tier]);
	g_autofree char *directory = g_path_get_dirname(record->path);
	if (g_mkdir_with_parents(directory, 0700) < 0)
		return error_sys(err, -errno, "cannot create %s", directory);
	return marker_save(record->file, record->path, err);
}

/* Leaves the file empty if there is no record. */
static int tier_record_load(const struct config *config, GKeyFile *file, struct error *err)
{
	g_autofree char *path = tier_record_path(config);
	g_key_file_load_from_file(file, path, G_KEY_FILE_NONE, NULL);
	if (g_key_file_get_integer(file, RECORD_GROUP, "format", NULL) > RECORD_FORMAT)
		return error_set(err, -EPROTO,
				 "%s is of a newer format than this tierfs reads; upgrade tierfs", path);
	return 0;
}

/* Whether the directory is the one recorded, and has nothing of ours in it. */
static bool site_is_bare(const struct config *config, GKeyFile *file, int site)
{
	const char *path = site_path(config, site);
	g_autofree char *recorded = marker_get_text(file, site_name(site), "path");
	if (!path || g_strcmp0(path, recorded) != 0)
		return false;
	g_autofree char *sign = g_build_filename(path, site < LOCAL_TIERS ? MARKER_NAME : "db", NULL);
	return access(sign, F_OK) < 0 && errno == ENOENT;
}

static int site_refuse_loss(const struct config *config, int site, const char *names, struct error *err)
{
	return error_set(err, -EUCLEAN,
			 "the %s tier %s is missing or was wiped, and changes had not reached the cold tier: "
			 "%s. Bring its disk back, or mount with --discard-unflushed to give them up",
			 site_name(site), site_path(config, site), names);
}

static int site_check_disk(const struct config *config, GKeyFile *file, int site, const char *names,
			   struct error *err)
{
	const char *path = site_path(config, site);
	g_autofree char *was = marker_get_text(file, site_name(site), "disk");
	g_autofree char *now = disks_mount_point(path);
	/* A disk that is mounted in its place, or further in, is its replacement. */
	if (!was || !*was || (now && !(g_str_has_prefix(was, now) && was[strlen(now)] == '/')))
		return 0;
	bool at_stake = names && *names;
	return error_set(
		err, -ENODEV,
		"the %s directory %s was on a disk at %s, which is not mounted%s%s. Mount that first; "
		"or if it is gone for good, mount once with --discard-unflushed",
		site_name(site), path, was, at_stake ? ", and changes had not reached the cold tier: " : "",
		at_stake ? names : "");
}

int tier_record_check(const struct config *config, struct error *err)
{
	g_autoptr(GKeyFile) file = g_key_file_new();
	TRY(tier_record_load(config, file, err));
	if (config->discard_unflushed)
		return 0;
	g_autofree char *names = marker_get_text(file, RECORD_GROUP, "unflushed");
	for (int site = 0; site < SITES; site++)
		if (site_is_bare(config, file, site))
			TRY(site_check_disk(config, file, site, names, err));
	if (!names || !*names || config->recovering || !site_is_bare(config, file, LOCAL_TIERS))
		return 0;
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (site_is_bare(config, file, tier))
			return site_refuse_loss(config, tier, names, err);
	return 0;
}

int tier_record_check_tiers(const struct config *config, struct error *err)
{
	g_autoptr(GKeyFile) file = g_key_file_new();
	TRY(tier_record_load(config, file, err));
	g_autofree char *names = marker_get_text(file, RECORD_GROUP, "unflushed");
	for (int tier = 0; tier < LOCAL_TIERS && names && *names && !config->discard_unflushed; tier++)
		if (site_is_bare(config, file, tier) &&
		    g_key_file_get_boolean(file, tier_name(tier), "unflushed", NULL))
			return site_refuse_loss(config, tier, names, err);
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
