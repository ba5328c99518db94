#include "xattr.h"

#include "base/clock.h"
#include "commit.h"
#include "engine/core/engine.h"
#include "index/namespace.h"

#include <sys/xattr.h>

/* For all the values of one inode together. */
#define VALUES_BYTES_MAX ((size_t)128 * 1024)

struct names {
	GString *list;
	bool trusted;
};

/* ACLs are among those refused: stored here, they would not be enforced. */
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

int xattr_list(struct call *call, const struct inode *inode, bool trusted, GString *list)
{
	struct names names = {list, trusted};
	return inode->has_xattrs ? index_scan_xattrs(call->engine->index, inode->ino, xattr_collect, &names)
				 : 0;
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

int xattr_get(struct call *call, uint64_t ino, const char *name, GBytes **ret)
{
	if (!xattr_is_storable(name))
		return -EOPNOTSUPP;
	int r = index_get_xattr(call->engine->index, ino, name, ret);
	return r == -ENOENT ? -ENODATA : r;
}
