#include "xattr.h"

#include "base/clock.h"
#include "commit.h"
#include "engine/core/engine.h"
#include "engine/description.h"
#include "engine/versions/version_inode.h"
#include "index/namespace.h"

#include <sys/xattr.h>

/* For all the values of one inode together. */
#define VALUES_BYTES_MAX ((size_t)128 * 1024)

struct names {
	GString *list;
	bool trusted;
};

static bool xattr_is_storable(const char *name)
{
	return g_str_has_prefix(name, "user.") || g_str_has_prefix(name, "trusted.") ||
	       g_str_has_prefix(name, "security.");
}

static bool xattr_collect(void *arg, const char *name)
{
	struct names *names = arg;
	if (names->trusted || !g_str_has_prefix(name, "trusted."))
		g_string_append_len(names->list, name, (gssize)strlen(name) + 1);
	return true;
}

static int xattr_load_attributes(struct call *call, uint64_t ino, struct attributes *ret)
{
	int r = version_inode_attributes(call->engine, ino, ret);
	return r == -ENOENT ? -ESTALE : r;
}

int xattr_list(struct call *call, uint64_t ino, bool trusted, GString *list)
{
	struct names names = {list, trusted};
	struct attributes attributes;
	TRY(xattr_load_attributes(call, ino, &attributes));
	for (int kind = 0; kind < ACL_KINDS; kind++)
		if (attributes.acls[kind].count)
			xattr_collect(&names, acl_xattr_name(kind));
	if (ino_is_version(ino))
		return 0;
	struct inode inode;
	TRY(call_load_inode(call, ino, &inode));
	return inode.has_xattrs ? index_scan_xattrs(call->engine->index, ino, xattr_collect, &names) : 0;
}

/* An inode that is over the limit may still keep or shrink what it has. */
static int xattr_check_room(struct call *call, uint64_t ino, const char *name, GBytes *old, size_t bytes)
{
	size_t name_bytes, value_bytes, old_bytes = old ? g_bytes_get_size(old) : 0;
	TRY(index_measure_xattrs(call->engine->index, ino, &name_bytes, &value_bytes));
	if (!old && name_bytes + strlen(name) >= XATTR_LIST_MAX) /* The kernel cannot list more. */
		return -ENOSPC;
	return bytes > old_bytes && value_bytes - old_bytes + bytes > VALUES_BYTES_MAX ? -ENOSPC : 0;
}

int xattr_change(struct call *call, uint64_t ino, const char *name, const char *value, size_t bytes,
		 int flags)
{
	if (!xattr_is_storable(name) || call->engine->read_only)
		return call->engine->read_only ? -EROFS : -EOPNOTSUPP;
	TRANSACTION(call->engine->index);
	struct inode inode;
	g_autoptr(GBytes) old = NULL;
	TRY(call_load_inode(call, ino, &inode));
	index_get_xattr(call->engine->index, ino, name, &old);
	if (flags & (old ? XATTR_CREATE : XATTR_REPLACE))
		return old ? -EEXIST : -ENODATA;
	if (value && inode.has_xattrs)
		TRY(xattr_check_room(call, ino, name, old, bytes));
	if (value)
		index_put_xattr(call->engine->index, ino, name, value, bytes);
	else
		index_delete_xattr(call->engine->index, ino, name);
	inode.has_xattrs = true;
	inode.ctime_ns = clock_wall_ns();
	index_put_inode(call->engine->index, &inode);
	return call_commit(call, ino);
}

static int xattr_get_acl(struct call *call, uint64_t ino, enum acl_kind kind, GBytes **ret)
{
	struct attributes attributes;
	char value[ACL_XATTR_BYTES_MAX];
	TRY(xattr_load_attributes(call, ino, &attributes));
	if (!attributes.acls[kind].count)
		return -ENODATA;
	*ret = g_bytes_new(value, acl_to_xattr(&attributes, kind, value));
	return 0;
}

int xattr_get(struct call *call, uint64_t ino, const char *name, GBytes **ret)
{
	int kind = acl_kind_of_xattr(name);
	if (kind >= 0)
		return xattr_get_acl(call, ino, kind, ret);
	if (!xattr_is_storable(name))
		return -EOPNOTSUPP;
	struct inode
		inode; /* The kernel asks each new file for its capabilities, and the inode is at hand. */
	if (index_get_inode(call->engine->index, ino, &inode) == 0 && !inode.has_xattrs)
		return -ENODATA;
	int r = index_get_xattr(call->engine->index, ino, name, ret);
	return r == -ENOENT ? -ENODATA : r;
}
