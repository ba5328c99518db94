#include "rights.h"

#include "base/scope.h"
#include "index/namespace.h"
#include "names.h"

bool rights_allow(const struct caller *user, const struct attributes *attributes, uint32_t wanted)
{
	if (!user || user->privileged)
		return true;
	if (user->uid == attributes->uid)
		return (attributes->mode >> 6 & wanted) == wanted;
	bool member = user->gid == attributes->gid;
	for (uint32_t i = 0; i < user->group_count; i++)
		member |= user->groups[i] == attributes->gid;
	bool for_group = (attributes->mode >> 3 & wanted) == wanted;
	bool for_others = (attributes->mode & wanted) == wanted;
	return member ? for_group : for_others && (user->groups_known || for_group);
}

bool rights_may_read(const struct caller *user, const struct attributes *attributes)
{
	return S_ISLNK(attributes->mode) ||
	       rights_allow(user, attributes, S_ISDIR(attributes->mode) ? S_IROTH | S_IXOTH : S_IROTH);
}

bool rights_owns(const struct caller *user, uint32_t uid)
{
	return !user || user->privileged || user->uid == uid;
}

int rights_find(struct index *index, const struct caller *user, const char *key, size_t known_bytes,
		struct inode *ret)
{
	TRY(index_get_inode(index, ROOT_INO, ret));
	for (const char *rest = key; *rest;) {
		size_t bytes = strcspn(rest, "/");
		g_autofree char *name = g_strndup(rest, bytes);
		struct attributes directory = ret->attributes;
		struct entry entry;
		int r = names_child(index, ret->ino, name, &entry, ret);
		/* They know the name of what is their own, as of a home in a directory that nobody may list.
		 */
		bool own = r == 0 && rights_owns(user, ret->attributes.uid);
		if ((size_t)(rest - key) >= known_bytes &&
		    !rights_allow(user, &directory, own ? S_IXOTH : S_IROTH | S_IXOTH))
			return -EACCES;
		rest += bytes + (rest[bytes] == '/');
		if (r < 0)
			return r == -ENOENT && *rest ? -ENOTDIR : r;
	}
	return 0;
}

bool rights_may_see(struct index *index, const struct caller *user, const char *key)
{
	struct inode inode;
	int r = user ? rights_find(index, user, key, 0, &inode) : 0;
	return r == 0 || r == -ENOENT;
}

const char *rights_name(struct index *index, const struct caller *user, const char *key)
{
	return key && rights_may_see(index, user, key) ? key : "one path";
}
