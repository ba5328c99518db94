#include "mover/prefetch/reach.h"

#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"
#include "mover/versions/holder.h"

#define SYMLINKS_MAX 40

/* `wanted` is S_IROTH or S_IXOTH. */
static bool reach_allows(const struct reacher *who, const struct attributes *attributes, uint32_t wanted)
{
	if (who->privileged)
		return true;
	if (who->uid == attributes->uid)
		return attributes->mode >> 6 & wanted;
	bool member = who->gid == attributes->gid;
	for (uint32_t i = 0; i < who->group_count; i++)
		member |= who->groups[i] == attributes->gid;
	bool for_group = attributes->mode >> 3 & wanted, for_others = attributes->mode & wanted;
	return member ? for_group : for_others && (who->groups_known || for_group);
}

/* Of a version's inode, it gives only what a walk needs. */
static int reach_get(struct tiers *tiers, uint64_t ino, struct inode *ret)
{
	if (!ino_is_frozen(ino))
		return index_get_inode(tiers->index, ino, ret);
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(frozen_get(tiers, ino, &version, &entry));
	names_init_inode(ret, ino, &entry.attributes);
	g_strlcpy(ret->text, entry.source, sizeof(ret->text));
	return 0;
}

static int reach_version(struct tiers *tiers, const char *name, struct inode *at)
{
	struct sleeper sleeper;
	struct error err;
	uint64_t ino = 0;
	int r;
	sleeper_init(&sleeper);
	do
		r = ino_is_frozen(at->ino) ? frozen_find(tiers, at->ino, name, &ino)
					   : frozen_find_root(tiers, at, name, &sleeper.waiter, &ino);
	while (sleeper_again(&sleeper, &r, &err));
	return r < 0 ? r == -EINVAL ? -ENOENT : r : reach_get(tiers, ino, at);
}

/* Turns a version's file into the file that has its bytes. */
static int reach_holder(struct tiers *tiers, struct inode *at)
{
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	struct content content;
	TRY(frozen_get(tiers, at->ino, &version, &entry));
	TRY(holder_find(tiers, version, &entry, HOLDER_ANY, &content, &(struct error){""}));
	return index_get_inode(tiers->index, content.ino, at);
}

/* Moves `at` from a directory to what `name` is there. */
static int reach_step(struct tiers *tiers, const struct reacher *who, const char *name, struct inode *at)
{
	if (!S_ISDIR(at->attributes.mode))
		return -ENOTDIR;
	if (!reach_allows(who, &at->attributes, S_IXOTH))
		return -EACCES;
	if (!name[0] || g_str_equal(name, "."))
		return 0;
	if (ino_is_frozen(at->ino))
		return reach_version(tiers, name, at);
	if (g_str_equal(name, ".."))
		return at->ino == ROOT_INO ? -EXDEV : index_get_inode(tiers->index, at->parent, at);

	struct entry entry;
	int r = index_get_entry(tiers->index, at->ino, name, &entry);
	if (r == -ENOENT && at->unlisted) {
		struct sleeper sleeper;
		struct error err;
		sleeper_init(&sleeper);
		r = listing_await(tiers, at->ino, PRIORITY_PREFETCH, &sleeper.waiter);
		sleeper_again(&sleeper, &r, &err);
		TRY(r);
		r = index_get_entry(tiers->index, at->ino, name, &entry);
	}
	if (r == -ENOENT)
		return reach_version(tiers, name, at);
	return r < 0 ? r : index_get_inode(tiers->index, entry.ino, at);
}

/* Loads the directory in which `path` starts, and takes the mount point off it. */
static int reach_begin(struct tiers *tiers, const char *mountpoint, uint64_t directory, GString *path,
		       struct inode *ret)
{
	if (path->str[0] != '/')
		return reach_get(tiers, directory, ret);
	size_t bytes = strlen(mountpoint);
	if (strncmp(path->str, mountpoint, bytes) != 0 || path->str[bytes] != '/')
		return -EXDEV;
	g_string_erase(path, 0, (gssize)bytes);
	return index_get_inode(tiers->index, ROOT_INO, ret);
}

int reach_file(struct tiers *tiers, const struct reacher *who, const char *mountpoint, uint64_t directory,
	       const char *path, struct inode *ret)
{
	g_autoptr(GString) rest = g_string_new(path);
	TRY(reach_begin(tiers, mountpoint, directory, rest, ret));
	for (unsigned symlinks = 0; rest->len;) {
		size_t bytes = strcspn(rest->str, "/");
		g_autofree char *name = g_strndup(rest->str, bytes);
		uint64_t parent = ret->ino;
		TRY(reach_step(tiers, who, name, ret));
		bool follows = S_ISLNK(ret->attributes.mode);
		g_string_erase(rest, 0, (gssize)(bytes + (!follows && rest->str[bytes])));
		if (!follows)
			continue;
		g_string_prepend(rest, ret->text);
		if (++symlinks > SYMLINKS_MAX || rest->len >= PATH_MAX)
			return -ELOOP;
		TRY(reach_begin(tiers, mountpoint, parent, rest, ret));
	}
	if (!S_ISREG(ret->attributes.mode))
		return -EISDIR;
	if (!reach_allows(who, &ret->attributes, S_IROTH))
		return -EACCES;
	return ino_is_frozen(ret->ino) ? reach_holder(tiers, ret) : 0;
}
