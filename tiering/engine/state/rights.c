#include "rights.h"

#include "base/scope.h"
#include "index/namespace.h"
#include "names.h"

#include <linux/posix_acl.h>

bool rights_in_group(const struct caller *user, uint32_t gid)
{
	bool member = user->gid == gid;
	for (uint32_t i = 0; i < user->group_count; i++)
		member |= user->groups[i] == gid;
	return member;
}

/* For anyone but the owner. As the kernel does, it passes over an ACL whose mask is empty. */
static bool rights_allow_by_acl(const struct caller *user, const struct attributes *attributes,
				uint32_t wanted)
{
	uint32_t mask = attributes->mode >> 3 & S_IRWXO;
	struct acl acl = acl_of(attributes, ACL_KIND_ACCESS);
	if (!acl.count || !mask)
		acl = (struct acl){1, {{ACL_GROUP_OBJ, S_IRWXO}}};
	bool member = false, every_group = true;
	for (const struct acl_entry *entry = acl.entries; entry < acl.entries + acl.count; entry++) {
		bool grants = (entry->rights & mask & wanted) == wanted;
		if (entry->tag == ACL_USER && entry->id == user->uid)
			return grants;
		if (entry->tag != ACL_GROUP_OBJ && entry->tag != ACL_GROUP)
			continue;
		bool theirs = rights_in_group(user, entry->tag == ACL_GROUP ? entry->id : attributes->gid);
		if (theirs && grants)
			return true;
		member |= theirs;
		every_group &= grants;
	}
	return !member && (attributes->mode & wanted) == wanted && (user->groups_known || every_group);
}

bool rights_allow(const struct caller *user, const struct attributes *attributes, uint32_t wanted)
{
	if (!user || user->privileged)
		return true;
	return user->uid == attributes->uid ? (attributes->mode >> 6 & wanted) == wanted
					    : rights_allow_by_acl(user, attributes, wanted);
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
