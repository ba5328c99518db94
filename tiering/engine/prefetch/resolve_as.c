#include "resolve_as.h"

#include "engine/core/waiter.h"
#include "engine/namespace/listing.h"
#include "engine/state/names.h"
#include "engine/state/rights.h"
#include "engine/versions/version.h"
#include "engine/versions/version_inode.h"
#include "engine/versions/version_source.h"
#include "index/contents.h"
#include "index/namespace.h"

#define SYMLINKS_MAX 40

/* Of a version's inode, it gives only what a walk needs. */
static int resolve_get(struct engine *engine, uint64_t ino, struct inode *ret)
{
	if (!ino_is_version(ino))
		return index_get_inode(engine->index, ino, ret);
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(version_inode_get(engine, ino, &version, &entry));
	names_init_inode(ret, ino, &entry.attributes);
	g_strlcpy(ret->text, entry.source, sizeof(ret->text));
	return 0;
}

static int resolve_version(struct engine *engine, const char *name, struct inode *at)
{
	struct blocking_waiter blocking;
	struct error err;
	uint64_t ino = 0;
	int r;
	blocking_waiter_init(&blocking);
	do
		r = ino_is_version(at->ino)
			    ? version_inode_find(engine, at->ino, name, &ino)
			    : version_inode_find_root(engine, at, name, &blocking.waiter, &ino);
	while (blocking_waiter_again(&blocking, &r, &err));
	return r < 0 ? r == -EINVAL ? -ENOENT : r : resolve_get(engine, ino, at);
}

/* Turns a version's file into the file that has its bytes. */
static int resolve_source(struct engine *engine, struct inode *at)
{
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	struct content content;
	TRY(version_inode_get(engine, at->ino, &version, &entry));
	TRY(version_source_find(engine, version, &entry, SOURCE_ANY, &content, &(struct error){""}));
	return index_get_inode(engine->index, content.ino, at);
}

/* Moves `at` from a directory to what `name` is there. */
static int resolve_step(struct engine *engine, const struct caller *who, const char *name, struct inode *at)
{
	if (!S_ISDIR(at->attributes.mode))
		return -ENOTDIR;
	if (!rights_allow(who, &at->attributes, S_IXOTH))
		return -EACCES;
	if (!name[0] || g_str_equal(name, "."))
		return 0;
	if (ino_is_version(at->ino))
		return resolve_version(engine, name, at);
	if (g_str_equal(name, ".."))
		return at->ino == ROOT_INO ? -EXDEV : index_get_inode(engine->index, at->parent, at);

	struct entry entry;
	int r = index_get_entry(engine->index, at->ino, name, &entry);
	if (r == -ENOENT && at->unlisted) {
		struct blocking_waiter blocking;
		struct error err;
		blocking_waiter_init(&blocking);
		r = listing_await(engine, at->ino, URGENCY_PREFETCH, &blocking.waiter);
		blocking_waiter_again(&blocking, &r, &err);
		TRY(r);
		r = index_get_entry(engine->index, at->ino, name, &entry);
	}
	if (r == -ENOENT)
		return resolve_version(engine, name, at);
	return r < 0 ? r : index_get_inode(engine->index, entry.ino, at);
}

/* Loads the directory in which `path` starts, and takes the mount point off it. */
static int resolve_begin(struct engine *engine, const char *mountpoint, uint64_t directory, GString *path,
			 struct inode *ret)
{
	if (path->str[0] != '/')
		return resolve_get(engine, directory, ret);
	size_t bytes = strlen(mountpoint);
	if (strncmp(path->str, mountpoint, bytes) != 0 || path->str[bytes] != '/')
		return -EXDEV;
	g_string_erase(path, 0, (gssize)bytes);
	return index_get_inode(engine->index, ROOT_INO, ret);
}

static int resolve_as(struct engine *engine, const struct caller *who, const char *mountpoint,
		      uint64_t directory, const char *path, struct inode *ret)
{
	g_autoptr(GString) rest = g_string_new(path);
	TRY(resolve_begin(engine, mountpoint, directory, rest, ret));
	for (unsigned symlinks = 0; rest->len;) {
		size_t bytes = strcspn(rest->str, "/");
		g_autofree char *name = g_strndup(rest->str, bytes);
		uint64_t parent = ret->ino;
		TRY(resolve_step(engine, who, name, ret));
		bool follows = S_ISLNK(ret->attributes.mode);
		g_string_erase(rest, 0, (gssize)(bytes + (!follows && rest->str[bytes])));
		if (!follows)
			continue;
		g_string_prepend(rest, ret->text);
		if (++symlinks > SYMLINKS_MAX || rest->len >= PATH_MAX)
			return -ELOOP;
		TRY(resolve_begin(engine, mountpoint, parent, rest, ret));
	}
	if (!S_ISREG(ret->attributes.mode))
		return -EISDIR;
	if (!rights_allow(who, &ret->attributes, S_IROTH))
		return -EACCES;
	return ino_is_version(ret->ino) ? resolve_source(engine, ret) : 0;
}

int resolve_entry_as(struct engine *engine, const struct caller *who, const char *mountpoint,
		     uint64_t directory, const char *entry, struct plan_target *ret)
{
	struct inode inode;
	struct file_range range;
	size_t path_bytes = plan_entry_parse_range(entry, &range);
	int r = resolve_as(engine, who, mountpoint, directory, entry, &inode);
	bool ranged = r == -ENOENT && path_bytes;
	if (ranged) {
		g_autofree char *path = g_strndup(entry, path_bytes);
		r = resolve_as(engine, who, mountpoint, directory, path, &inode);
	}
	TRY(r);
	struct content content;
	TRY(index_get_content(engine->index, inode.content, &content));
	uint64_t start_bytes = ranged ? MIN(range.offset_bytes, content.size_bytes) : 0,
		 end_bytes = ranged ? MIN(file_range_end(&range), content.size_bytes) : content.size_bytes;
	*ret = (struct plan_target){{inode.ino, start_bytes, end_bytes - start_bytes}, ranged};
	return ranged && !ret->range.bytes ? -ENODATA : 0;
}
