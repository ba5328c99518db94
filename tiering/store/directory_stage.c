/* Stage names: where changes are prepared, and how what a crash left there is cleared.
 *
 * A stage is in .tierfs/tmp/. Where no rename leads from there to the place (a sub-mount, say), it is beside
 * the place, and a note in the state directory says where that is. So it is on a server, where a file gets
 * its ACL, its striping and its project from the directory that it is made in, and its owner has to make it.
 */
#include "directory_stage.h"

#include "base/log.h"
#include "directory_version.h"

#include <stdio.h>
#include <string.h>

#define RESCUE_KEY STORE_PRIVATE "lost+found/"
#define NOTE_SUFFIX ".where1"

bool stage_is_name(const char *key)
{
	return g_str_has_prefix(key, STAGE_PREFIX) &&
	       g_regex_match_simple("^[[:xdigit:]]+-[[:xdigit:]]{16}-[[:xdigit:]]+($|[+/])",
				    key + strlen(STAGE_PREFIX), G_REGEX_RAW, 0);
}

static bool same_mount(int a_fd, int b_fd)
{
	struct statx a, b;
	return statx(a_fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &a) == 0 &&
	       statx(b_fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &b) == 0 && a.stx_mnt_id == b.stx_mnt_id &&
	       a.stx_dev_major == b.stx_dev_major && a.stx_dev_minor == b.stx_dev_minor;
}

static int stage_begin_beside(struct stage *stage, const struct place *place)
{
	const char *state_path = stage->directory->state_path;
	stage->note_path = g_strconcat(state_path, "/", stage->name, NOTE_SUFFIX, NULL);
	if (g_mkdir_with_parents(state_path, 0700) < 0)
		return -errno;
	g_autoptr(GError) error = NULL;
	if (!g_file_set_contents_full(stage->note_path, place->key, (gssize)place->parent_bytes,
				      G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0600,
				      &error)) {
		log_error("%s", error->message);
		return -EIO;
	}
	stage->fd = fcntl(place->parent_fd, F_DUPFD_CLOEXEC, 0);
	return stage->fd < 0 ? -errno : 0;
}

static void stage_name(struct directory *directory, struct stage *ret)
{
	*ret = (struct stage){.directory = directory, .fd = -1};
	snprintf(ret->name, sizeof(ret->name), "%s%llx", directory->opening_prefix,
		 (unsigned long long)++directory->stages);
}

bool stage_begin_private(struct directory *directory, const struct place *place, struct stage *ret)
{
	if (directory->stage_beside || !same_mount(directory->root_fd, place->parent_fd))
		return false;
	AUTO_CLOSE int fd = directory_open_private(directory, STAGE_KEY, strlen(STAGE_KEY));
	if (fd < 0 || !same_mount(fd, place->parent_fd))
		return false;
	stage_name(directory, ret);
	ret->fd = scope_take_fd(&fd);
	return true;
}

int stage_begin(struct directory *directory, const struct place *place, struct stage *ret)
{
	if ((!directory->networked || g_str_has_prefix(place->key, STORE_PRIVATE)) &&
	    stage_begin_private(directory, place, ret))
		return 0;
	stage_name(directory, ret);
	return stage_begin_beside(ret, place);
}

int stage_guarded_name(const struct stage *stage, const char *ours, const char *theirs,
		       char ret[NAME_MAX + 1])
{
	return g_snprintf(ret, NAME_MAX + 1, "%s+%.*s+%.*s+", stage->name, directory_stem_bytes(ours), ours,
			  directory_stem_bytes(theirs), theirs) > NAME_MAX
		       ? -ENAMETOOLONG
		       : 0;
}

/* Gives a file that is not ours to delete a name that nothing will clear. */
static int stage_rescue(struct directory *directory, int fd, const char *name, bool beside)
{
	AUTO_CLOSE int rescue_fd =
		beside ? -1 : directory_open_private(directory, RESCUE_KEY, strlen(RESCUE_KEY));
	if (!beside)
		TRY(rescue_fd);
	const char *id = name + strlen(STAGE_PREFIX);
	g_autofree char *rescued = g_strdup_printf("tierfs-rescued-%.*s", (int)strcspn(id, "+"), id);
	TRY(CHANGING(directory, fd, renameat(fd, name, beside ? fd : rescue_fd, rescued)));
	log_warning(
		"a file in %s was written from outside just as it was being replaced; it is kept as %s%s%s",
		directory->store.name, beside ? "" : RESCUE_KEY, rescued,
		beside ? " in its own directory" : "");
	return 0;
}

static int stage_clear(struct directory *directory, int fd, const char *name, bool beside)
{
	struct object held;
	int r = directory_look(directory, fd, name, &held);
	if (r < 0)
		return r == -ENOENT ? 0 : r;
	ACTING_FOR(&held.attributes, false);
	g_autofree char *listed = g_strdup_printf("+%.*s+", directory_stem_bytes(held.version), held.version);
	if (strchr(name, '+') && (!*held.version || !strstr(name, listed)))
		return stage_rescue(directory, fd, name, beside);
	return CHANGING(directory, fd, unlinkat(fd, name, 0));
}

void stage_end(struct stage *stage)
{
	if (!stage->directory)
		return;
	int r = stage->fd < 0 ? 0 : stage_clear(stage->directory, stage->fd, stage->name, stage->note_path);
	if (r < 0)
		log_warning("cannot remove %s in %s (%s); the next mount tries again", stage->name,
			    stage->directory->store.name, g_strerror(-r));
	else if (stage->note_path && (stage->fd < 0 || fsync(stage->fd) == 0))
		unlink(stage->note_path);
	scope_close(&stage->fd);
	g_free(stage->note_path);
	stage->directory = NULL;
}

static bool is_leftover(const struct directory *directory, const char *name)
{
	return g_str_has_prefix(name, directory->node_prefix) &&
	       !g_str_has_prefix(name, directory->opening_prefix);
}

static int tidy_directory(struct directory *directory, const char *key, bool beside, struct error *err)
{
	AUTO_CLOSE int fd = directory_open_key(directory, key, strlen(key), O_RDONLY | O_DIRECTORY);
	/* Nothing of ours is in a tmp that another user made. */
	if (fd == -ENOENT || (fd == -EACCES && !beside))
		return 0;
	g_autoptr(DIR) dir = fd < 0 ? NULL : fdopendir(fd);
	if (!dir)
		return directory_fail(directory, fd < 0 ? fd : -errno, "tidy", key, err);
	scope_take_fd(&fd);
	for (;;) {
		errno = 0;
		const struct dirent *entry = readdir(dir);
		if (!entry)
			return errno ? directory_fail(directory, -errno, "tidy", key, err) : 0;
		int r = is_leftover(directory, entry->d_name)
				? stage_clear(directory, dirfd(dir), entry->d_name, beside)
				: 0;
		if (r < 0)
			return directory_fail(directory, r, "tidy", key, err);
	}
}

int directory_tidy(struct store *store, struct error *err)
{
	struct directory *directory = directory_of(store);
	if (store->read_only)
		return 0;
	TRY(tidy_directory(directory, STAGE_KEY, false, err));
	g_autoptr(GDir) notes = g_dir_open(directory->state_path, 0, NULL);
	for (const char *name; notes && (name = g_dir_read_name(notes));) {
		if (!is_leftover(directory, name) || !g_str_has_suffix(name, NOTE_SUFFIX))
			continue;
		g_autofree char *path = g_build_filename(directory->state_path, name, NULL);
		g_autofree char *key = NULL;
		g_autoptr(GError) error = NULL;
		if (!g_file_get_contents(path, &key, NULL, &error))
			return error_set(err, -EIO, "%s", error->message);
		TRY(tidy_directory(directory, key, true, err));
		unlink(path);
	}
	return 0;
}
