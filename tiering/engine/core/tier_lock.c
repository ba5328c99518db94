#include "engine/tier_lock.h"

#include "absence.h"
#include "base/clock.h"
#include "base/scope.h"
#include "marker.h"
#include "store/local.h"
#include "tier_record.h"

#include <fcntl.h>
#include <sys/file.h>

/* A daemon that was killed lets go of its locks a moment later. */
#define LOCK_PATIENCE_NS (2 * NS_PER_S)

struct site {
	const char *role;
	const char *given;
	char *path;     /* With symlinks resolved, as far as it exists. */
	enum tier tier; /* TIER_COLD unless it is a drive. */
	unsigned position;
};

static bool tier_lock_same_directory(const char *a, const char *b)
{
	struct stat one, other;
	return strcmp(a, b) == 0 || (stat(a, &one) == 0 && stat(b, &other) == 0 &&
				     one.st_dev == other.st_dev && one.st_ino == other.st_ino);
}

/* By identity as well as by name, so that a bind mount hides nothing. */
static bool tier_lock_is_within(const char *inner, const char *outer)
{
	g_autofree char *above = g_strdup(inner);
	for (char *slash; !tier_lock_same_directory(above[0] ? above : "/", outer); *slash = '\0')
		if (!(slash = strrchr(above, '/')))
			return false;
	return true;
}

static int tier_lock_check_apart(const struct site *sites, size_t count, struct error *err)
{
	for (const struct site *a = sites; a < sites + count; a++) {
		for (const struct site *b = sites; b < sites + count; b++) {
			if (a == b || !tier_lock_is_within(a->path, b->path))
				continue;
			if (tier_lock_same_directory(a->path, b->path) && a->role == b->role)
				return error_set(err, -EINVAL,
						 "the %s is given the directory %s twice; keep one", a->role,
						 a->given);
			if (tier_lock_same_directory(a->path, b->path))
				return error_set(
					err, -EINVAL,
					"the %s and the %s are the same directory, %s; give each its own",
					a->role, b->role, a->given);
			g_autofree char *copies = g_build_filename(b->path, LOCAL_COPIES, NULL);
			if (strcmp(a->role, "index") != 0 || b->tier == TIER_COLD ||
			    tier_lock_is_within(a->path, copies))
				return error_set(
					err, -EINVAL,
					"the %s %s is inside the %s %s; they must not be nested, so move one",
					a->role, a->given, b->role, b->given);
		}
	}
	return 0;
}

/* Succeeds if the directory is missing, or holds only names that begin like `ours` or lead to `index`. */
static int tier_lock_check_empty(const struct site *site, const char *index, const char *const *ours,
				 struct error *err)
{
	g_autoptr(DIR) directory = opendir(site->path);
	if (!directory)
		return errno == ENOENT
			       ? 0
			       : error_sys(err, -errno, "cannot use %s as the %s", site->given, site->role);
	for (struct dirent *entry; (entry = readdir(directory));) {
		g_autofree char *path = g_build_filename(site->path, entry->d_name, NULL);
		bool known = !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") ||
			     !strcmp(entry->d_name, "lost+found") || tier_lock_is_within(index, path);
		for (const char *const *prefix = ours; *prefix; prefix++)
			known |= g_str_has_prefix(entry->d_name, *prefix);
		if (!known)
			return error_set(err, -ENOTEMPTY,
					 "the %s %s is not empty and is not tierfs's (it holds %s); name an "
					 "empty or new directory",
					 site->role, site->given, entry->d_name);
	}
	return 0;
}

static int tier_lock_check_tier(const struct config *config, const struct site *site, const char *index,
				struct error *err)
{
	struct marker marker;
	int r = marker_read(site->path, &marker, err);
	if (r == -ENOENT || (r < 0 && !g_file_test(site->path, G_FILE_TEST_IS_DIR)))
		return tier_lock_check_empty(site, index, (const char *[]){MARKER_NAME ".", NULL}, err);
	TRY(r);

	g_autofree char *cold = marker_cold_name(config);
	if (strcmp(marker.cold, cold) != 0 &&
	    !(config->relocating && g_str_equal(marker.index, config->index_path)))
		return tier_record_refuse_cold(config, site->role, site->given, marker.cold, err);
	if (strcmp(marker.role, tier_name(site->tier)) != 0)
		return error_set(err, -EEXIST,
				 "%s belongs to a mount as its %s tier; give it as --%s, or name another",
				 site->given, marker.role, marker.role);
	return 0;
}

static int tier_lock_create(struct tier_lock *lock, const char *path, struct error *err)
{
	for (const char *end = path; end;) {
		end = strchr(end + 1, '/');
		g_autofree char *part = end ? g_strndup(path, (size_t)(end - path)) : g_strdup(path);
		if (mkdir(part, end ? 0755 : 0700) == 0)
			g_ptr_array_insert(lock->created, 0, g_steal_pointer(&part));
		else if (errno != EEXIST)
			return error_sys(err, -errno, "cannot create %s", part);
	}
	return 0;
}

static int tier_lock_lock(struct tier_lock *lock, const struct site *site, struct error *err)
{
	TRY(tier_lock_create(lock, site->path, err));
	int fd = open(site->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return error_sys(err, -errno, "cannot use %s as the %s", site->given, site->role);
	g_array_append_val(lock->lock_fds, fd);
	for (int64_t until_ns = clock_steady_ns() + LOCK_PATIENCE_NS; flock(fd, LOCK_EX | LOCK_NB) < 0;
	     g_usleep(20000))
		if (errno != EWOULDBLOCK || clock_steady_ns() > until_ns)
			return error_set(
				err, -EBUSY,
				"the %s %s is already in use by another tierfs mount; unmount that first, or "
				"if it is unmounted, wait until it has written back",
				site->role, site->given);
	return 0;
}

static int tier_lock_check(struct tier_lock *lock, const struct config *config, const struct site *sites,
			   size_t count, struct error *err)
{
	TRY(tier_lock_check_apart(sites, count, err));
	if (!config_cold_is_s3(config) && access(config->cold.path, F_OK) < 0 && errno != EACCES)
		return error_set(err, -errno, "the cold directory %s is missing (%s); is its disk mounted?",
				 config->cold.path, g_strerror(errno));

	g_autofree char *unfinished = g_build_filename(config->index_path, RELOCATE_UNFINISHED, NULL);
	if (!config->relocating && access(unfinished, F_OK) == 0)
		return error_set(
			err, -EINPROGRESS,
			"the tiers are half moved to another cold tier; run 'tierfs relocate' again");
	struct absences absences;
	TRY(absence_survey(config, &absences, err));
	TRY(tier_record_check(config, err));

	TRY(tier_lock_check_empty(
		&sites[0], "/",
		(const char *[]){"db", "store", "catalog", "tierfs.", "control.", "ballast", NULL}, err));
	const struct site *ours[1 + DRIVES_MAX] = {sites};
	size_t ours_count = 1;
	for (const struct site *site = sites; site < sites + count; site++) {
		if (site->tier == TIER_COLD || absences.away[site->tier][site->position])
			continue;
		TRY(tier_lock_check_tier(config, site, sites[0].path, err));
		ours[ours_count++] = site;
	}
	for (size_t i = ours_count; i--;)
		TRY(tier_lock_create(lock, ours[i]->path, err));
	for (size_t i = 0; i < ours_count; i++)
		TRY(tier_lock_lock(lock, ours[i], err));
	return 0;
}

/* How sure it is that the index belongs in this hot drive: it is there, a drive says so, or a record does. */
static int tier_lock_weigh_index(const struct config_local *hot, const char *index)
{
	g_autofree char *database = g_build_filename(index, "db", NULL);
	if (access(database, F_OK) == 0)
		return 3;
	struct marker marker;
	for (unsigned i = 0; i < hot->drives; i++)
		if (marker_read(hot->paths[i], &marker, NULL) == 0 && g_str_equal(marker.index, index))
			return 2;
	return tier_record_exists(index);
}

char *tier_lock_find_index(const struct config *config)
{
	const struct config_local *hot = &config->local[TIER_HOT];
	char *found = NULL;
	int best = 0;
	for (unsigned i = 0; hot->drives > 1 && i < hot->drives; i++) {
		g_autofree char *index = g_build_filename(hot->paths[i], "index", NULL);
		int weight = tier_lock_weigh_index(hot, index);
		if (weight <= best)
			continue;
		best = weight;
		g_free(found);
		found = i ? g_steal_pointer(&index) : NULL;
	}
	return found;
}

bool tier_lock_misses_drives(const struct config *config, struct error *ret)
{
	struct absences absences;
	g_autoptr(GString) paths = g_string_new(NULL);
	if (absence_survey(config, &absences, ret) < 0)
		return false;
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		for (unsigned i = 0; i < config->local[tier].drives; i++)
			if (absences.away[tier][i])
				g_string_append_printf(paths, "%s%s", paths->len ? ", " : "",
						       config->local[tier].paths[i]);
	error_set(ret, 0,
		  "a drive whose disk is not mounted, or cannot be read, is left unused until it is back: %s",
		  paths->str);
	return paths->len;
}

int tier_lock_take(struct tier_lock *lock, const struct config *config, const char *mountpoint,
		   struct error *err)
{
	lock->lock_fds = g_array_new(FALSE, FALSE, sizeof(int));
	lock->created = g_ptr_array_new_with_free_func(g_free);

	static const char *const roles[LOCAL_TIERS] = {"hot tier", "warm tier"};
	struct site sites[3 + DRIVES_MAX] = {{"index", config->index_path, NULL, TIER_COLD}};
	size_t count = 1;
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		for (unsigned i = 0; i < config->local[tier].drives; i++)
			sites[count++] =
				(struct site){roles[tier], config->local[tier].paths[i], NULL, tier, i};
	if (!config_cold_is_s3(config))
		sites[count++] = (struct site){"cold tier", config->cold.path, NULL, TIER_COLD};
	if (mountpoint)
		sites[count++] = (struct site){"mount point", mountpoint, NULL, TIER_COLD};

	for (size_t i = 0; i < count; i++)
		sites[i].path = marker_resolve_path(sites[i].given);
	int r = tier_lock_check(lock, config, sites, count, err);
	for (size_t i = 0; i < count; i++)
		g_free(sites[i].path);
	if (r < 0)
		tier_lock_release(lock, true);
	return r;
}

void tier_lock_release(struct tier_lock *lock, bool undo)
{
	for (unsigned i = 0; undo && i < lock->created->len; i++)
		rmdir(lock->created->pdata[i]);
	for (unsigned i = 0; i < lock->lock_fds->len; i++)
		close(g_array_index(lock->lock_fds, int, i));
	g_array_unref(lock->lock_fds);
	g_ptr_array_unref(lock->created);
}
