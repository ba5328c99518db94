/* The steps that change what a name holds. None of them destroys a file that it has not checked (I7). */
#include "directory_publish.h"

#include "base/clock.h"
#include "base/crash.h"
#include "directory_attributes.h"
#include "directory_filesystem.h"
#include "directory_version.h"

#include <stdio.h>
#include <string.h>

#define LOCKS_NAME "locks"
#define LOCK_PATIENCE_NS (2 * NS_PER_S)

/* Keeps other nodes from changing the key between a check and a rename, until the result is closed. Where the
 * filesystem has no locks, or their holder is stuck, the change goes ahead on the checks alone. */
static int place_lock(struct directory *directory, const struct place *place)
{
	AUTO_CLOSE int private_fd = directory_open_private(directory, STORE_PRIVATE, strlen(STORE_PRIVATE));
	int fd = AS_OWNER(private_fd, openat(private_fd, LOCKS_NAME,
					     O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
	struct flock range = {.l_type = F_WRLCK, .l_start = g_str_hash(place->key) / 2, .l_len = 1};
	int64_t until_ns = clock_steady_ns() + LOCK_PATIENCE_NS;
	while (fcntl(fd, F_OFD_SETLK, &range) < 0 && errno == EAGAIN && clock_steady_ns() < until_ns)
		g_usleep(1000);
	return fd;
}

static int place_find(struct directory *directory, const struct place *place, const struct object *expected,
		      struct object *ret, struct error *err)
{
	int r = directory_look(directory, place->parent_fd, place->name, ret);
	if (r < 0 && r != -ENOENT)
		return directory_fail(directory, r, "examine", place->key, err);
	bool as_expected = expected
				   ? *ret->version && !S_ISDIR(ret->attributes.mode) &&
					     store_matches(&directory->store, expected->version, ret->version)
				   : r == -ENOENT;
	return as_expected ? 0 : directory_stale(directory, place->key, err);
}

int place_expect(struct directory *directory, const struct place *place, const struct object *expected,
		 struct error *err)
{
	return place_find(directory, place, expected, &(struct object){0}, err);
}

static int stage_move_in(struct stage *stage, const struct place *place, unsigned flags)
{
	return CHANGING(stage->directory, place->parent_fd,
			renameat2(stage->fd, stage->name, place->parent_fd, place->name, flags));
}

static int stage_move_in_if_free(struct stage *stage, const struct place *place)
{
	int r = stage_move_in(stage, place, RENAME_NOREPLACE);
	if (r != -EINVAL)
		return r;
	/* NFS has no rename flags, but a link does not replace either. */
	r = CHANGING(stage->directory, place->parent_fd,
		     linkat(stage->fd, stage->name, place->parent_fd, place->name, 0));
	if (r == 0)
		return CHANGING(stage->directory, stage->fd, unlinkat(stage->fd, stage->name, 0));
	if (r != -EPERM && r != -ENOTSUP && r != -ENOSYS)
		return r;
	struct object now;
	r = directory_look(stage->directory, place->parent_fd, place->name, &now);
	if (r == -ENOENT)
		return stage_move_in(stage, place, 0);
	return r < 0 ? r : -EEXIST;
}

static bool stage_holds(const struct stage *stage, const struct object *found)
{
	struct object held;
	return directory_look(stage->directory, stage->fd, stage->name, &held) == 0 &&
	       directory_same_file(found->version, held.version);
}

static int stage_fail(struct stage *stage, const struct place *place, int code, const char *verb,
		      struct error *err)
{
	/* Project quotas, for one, refuse renames within a mount. The next attempt will not need one. */
	if (code == -EXDEV && !stage->note_path) {
		stage->directory->stage_beside = true;
		directory_fail(stage->directory, code, verb, place->key, err);
		return -EHOSTUNREACH;
	}
	if (code == -EEXIST || code == -ENOENT)
		return directory_stale(stage->directory, place->key, err);
	return directory_fail(stage->directory, code, verb, place->key, err);
}

static int stage_replace(struct stage *stage, const struct place *place, const char *ours,
			 const struct object *expected, struct error *err)
{
	struct directory *directory = stage->directory;
	struct object found;
	AUTO_CLOSE G_GNUC_UNUSED int lock_fd = place_lock(directory, place);
	TRY(place_find(directory, place, expected, &found, err));
	char guarded[NAME_MAX + 1];
	int r = stage_guarded_name(stage, ours, found.version, guarded);
	if (r == 0)
		r = CHANGING(directory, stage->fd, renameat(stage->fd, stage->name, stage->fd, guarded));
	if (r < 0)
		return directory_fail(directory, r, "replace", place->key, err);
	g_strlcpy(stage->name, guarded, sizeof(stage->name));

	TRY(place_expect(directory, place, &found, err));
	r = stage_move_in(stage, place, RENAME_EXCHANGE);
	if (r == -EINVAL) {
		/* Without an exchange, the check just made is the best there is. */
		r = stage_move_in(stage, place, 0);
	} else if (r == 0) {
		CRASH_POINT("directory.exchanged");
		if (!stage_holds(stage, &found)) {
			/* Should this fail, the end of the stage rescues the file. */
			stage_move_in(stage, place, RENAME_EXCHANGE);
			fsync(place->parent_fd);
			r = -EEXIST;
		}
	}
	return r < 0 ? stage_fail(stage, place, r, "replace", err) : 0;
}

int stage_publish(struct stage *stage, const struct place *place, struct object *ours,
		  const struct object *expected, struct error *err)
{
	CRASH_POINT("directory.staged");
	if (expected) {
		TRY(stage_replace(stage, place, ours->version, expected, err));
	} else {
		int r = stage_move_in_if_free(stage, place);
		if (r == -ENOENT)
			return error_set(err, -ENOTDIR, "the directory of %s/%s is gone",
					 stage->directory->store.name, place->key);
		if (r < 0)
			return stage_fail(stage, place, r, "create", err);
	}
	struct object now;
	if (directory_describe(stage->directory, place->parent_fd, place->name, &now) == 0 &&
	    directory_same_file(ours->version, now.version))
		*ours = now;
	if (fsync(place->parent_fd) < 0)
		return directory_fail(stage->directory, -errno, "sync the directory of", place->key, err);
	return 0;
}

static int remove_file(struct directory *directory, const struct place *place, const struct object *expected,
		       struct error *err)
{
	AUTO_CLOSE G_GNUC_UNUSED int lock_fd = place_lock(directory, place);
	struct object now;
	int r = directory_look(directory, place->parent_fd, place->name, &now);
	if (r == -ENOENT || (r == 0 && (S_ISDIR(now.attributes.mode) || !*now.version)))
		return 0;
	if (r < 0)
		return directory_fail(directory, r, "examine", place->key, err);
	if (!store_matches(&directory->store, expected->version, now.version))
		return -ESTALE;

	AUTO(stage_end) struct stage stage = {0};
	char guarded[NAME_MAX + 1];
	r = stage_begin(directory, place, &stage);
	if (r == 0)
		r = stage_guarded_name(&stage, now.version, now.version, guarded);
	if (r < 0)
		return directory_fail(directory, r, "remove", place->key, err);
	g_strlcpy(stage.name, guarded, sizeof(stage.name));
	r = CHANGING(directory, place->parent_fd,
		     renameat(place->parent_fd, place->name, stage.fd, stage.name));
	if (r == -ENOSPC || r == -EDQUOT) {
		/* A full disk has no room for the stage name, and removing files is the only way out of that.
		 */
		TRY(place_expect(directory, place, expected, err));
		r = CHANGING(directory, place->parent_fd, unlinkat(place->parent_fd, place->name, 0));
		return r < 0 ? stage_fail(&stage, place, r, "remove", err) : 0;
	}
	if (r == -ENOENT && directory_look(directory, place->parent_fd, place->name, &now) == -ENOENT)
		return 0;
	if (r < 0)
		return stage_fail(&stage, place, r, "remove", err);
	CRASH_POINT("directory.displaced");
	if (stage_holds(&stage, &now))
		return 0;
	/* Should the name be taken again by now, the end of the stage rescues the file. */
	stage_move_in_if_free(&stage, place);
	fsync(place->parent_fd);
	return -ESTALE;
}

static int remove_directory(struct directory *directory, const struct place *place, struct error *err)
{
	int r = CHANGING(directory, place->parent_fd, unlinkat(place->parent_fd, place->name, AT_REMOVEDIR));
	if (r == 0 || r == -ENOENT || r == -ENOTDIR)
		return 0;
	if (r == -ENOTEMPTY || r == -EEXIST)
		return -ENOTEMPTY;
	return directory_fail(directory, r, "remove", place->key, err);
}

/* Leaves the place open, for the caller to sync. */
static int remove_one(struct directory *directory, const struct store_removal *removal, struct place *place,
		      struct error *err)
{
	TRY(directory_begin(directory, removal->key, err));
	if (filesystem_has_other_case(directory, removal->key))
		return 0;
	ACTING_FOR(&removal->expected.attributes, false);
	int r = place_open(directory, removal->key, O_RDONLY, place);
	if (r < 0)
		return r == -ENOENT ? 0 : directory_fail(directory, r, "remove", removal->key, err);
	if (key_is_directory(removal->key))
		return remove_directory(directory, place, err);
	return remove_file(directory, place, &removal->expected, err);
}

static bool is_sibling(const struct place *place, const char *key)
{
	if (strncmp(key, place->key, place->parent_bytes) != 0)
		return false;
	const char *slash = strchr(key + place->parent_bytes, '/');
	return !slash || !slash[1];
}

void directory_remove(struct store *store, struct store_removal *removals, size_t count, struct error *err)
{
	struct directory *directory = directory_of(store);
	/* Neighbours in one directory share a sync. */
	AUTO_CLOSE int unsynced_fd = -1;
	for (size_t i = 0, first = 0; i < count; i++) {
		AUTO(place_close) struct place place = {.parent_fd = -1};
		struct error cause;
		int r = removals[i].result = remove_one(directory, &removals[i], &place, &cause);
		if (r < 0 && r != -ESTALE && r != -ENOTEMPTY)
			error_set(err, r, "%s", cause.text);
		bool opened = place.parent_fd >= 0;
		if (opened && unsynced_fd < 0)
			unsynced_fd = scope_take_fd(&place.parent_fd);
		if (opened && i + 1 < count && is_sibling(&place, removals[i + 1].key))
			continue;

		r = unsynced_fd >= 0 && fsync(unsynced_fd) < 0 ? -errno : 0;
		for (; first <= i; first++)
			if (r < 0 && removals[first].result == 0)
				removals[first].result = directory_fail(directory, r, "sync the directory of",
									removals[first].key, err);
		scope_close(&unsynced_fd);
		unsynced_fd = -1;
	}
}
