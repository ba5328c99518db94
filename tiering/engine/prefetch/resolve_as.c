#include "resolve_as.h"

#include "engine/core/waiter.h"
#include "engine/namespace/listing.h"
#include "engine/state/names.h"
#include "engine/state/rights.h"
#include "engine/versions/version.h"
#include "engine/versions/version_inode.h"
#include "engine/versions/version_pack.h"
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

/* Gives where all of a file's bytes are. A packed file is a range of its image, which is read and not opened.
 */
static int resolve_source(struct engine *engine, const struct inode *inode, struct plan_target *ret)
{
	struct content content;
	if (!ino_is_version(inode->ino)) {
		TRY(index_get_content(engine->index, inode->content, &content));
		*ret = (struct plan_target){{inode->ino, 0, content.size_bytes}};
		return 0;
	}
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	struct error err;
	TRY(version_inode_get(engine, inode->ino, &version, &entry));
	TRY(version_pack_load(engine, version, &err));
	TRY(version_source_find(engine, version, &entry, SOURCE_ANY, &content, &err));
	*ret = (struct plan_target){{content.ino, 0, entry.size_bytes}, version_source_is_image(&content)};
	if (ret->ranged) /* The kernel reads whole blocks. */
		ret->range.bytes = erofs_padded_bytes(entry.size_bytes);
	return version_source_offset(version, &content, version_ino_number(inode->ino),
				     &ret->range.offset_bytes);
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
	return rights_allow(who, &ret->attributes, S_IROTH) ? 0 : -EACCES;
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
	TRY(resolve_source(engine, &inode, ret));
	if (ranged) {
		uint64_t start_bytes = MIN(range.offset_bytes, ret->range.bytes);
		ret->range.bytes = MIN(file_range_end(&range), ret->range.bytes) - start_bytes;
		ret->range.offset_bytes += start_bytes;
		ret->ranged = true;
	}
	return ret->ranged && !ret->range.bytes ? -ENODATA : 0;
}
