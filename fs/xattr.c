/* Extended attributes, which stay in the index. */
#include "fs/control.h"
#include "fs/operations.h"
#include "fs/protocol.h"
#include "mover/versions/holder.h"

#include <sys/xattr.h>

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

static int xattr_reply(struct request *request, const void *value, size_t bytes, size_t capacity)
{
	if (capacity && bytes > capacity)
		return -ERANGE;
	if (capacity)
		fuse_reply_buf(request->req, value, bytes);
	else
		fuse_reply_xattr(request->req, bytes);
	return REPLIED;
}

static int xattr_get(struct request *request, uint64_t ino, const char *name, size_t capacity)
{
	if (g_str_has_prefix(name, PROTOCOL_PREFIX)) {
		g_autofree char *answer = NULL;
		int r = questions_answer(request->fs, ino, name, request->header->uid, &answer);
		return r < 0 ? r == -ENOENT ? -ESTALE : r
			     : xattr_reply(request, answer, strlen(answer), capacity);
	}
	if (!xattr_is_storable(name))
		return -EOPNOTSUPP;
	g_autoptr(GBytes) value = NULL;
	int r = index_get_xattr(request->index, ino, name, &value);
	if (r < 0)
		return r == -ENOENT ? -ENODATA : r;
	return xattr_reply(request, g_bytes_get_data(value, NULL), g_bytes_get_size(value), capacity);
}

void op_getxattr(fuse_req_t req, fuse_ino_t ino, const char *name, size_t capacity)
{
	request_end(req, xattr_get(request_of(req), ino, name, capacity));
}

static bool xattr_collect(void *arg, const char *name)
{
	struct names *names = arg;
	if (names->trusted || !g_str_has_prefix(name, "trusted."))
		g_string_append_len(names->list, name, (gssize)strlen(name) + 1);
	return true;
}

static int xattr_list(struct request *request, const struct inode *inode, bool trusted, GString *list)
{
	struct names names = {list, trusted};
	return inode->has_xattrs ? index_scan_xattrs(request->index, inode->ino, xattr_collect, &names) : 0;
}

void op_listxattr(fuse_req_t req, fuse_ino_t ino, size_t capacity)
{
	struct request *request = request_of(req);
	struct inode inode;
	g_autoptr(GString) list = g_string_new(NULL);
	int r = ino_is_frozen(ino) ? 0 : lookup_inode(request, ino, &inode);
	if (r == 0 && !ino_is_frozen(ino))
		r = xattr_list(request, &inode, request->header->uid == 0, list);
	request_end(req, r < 0 ? r : xattr_reply(request, list->str, list->len, capacity));
}

/* A NULL value removes it. */
static int xattr_change(struct request *request, uint64_t ino, const char *name, const char *value,
			size_t bytes, int flags)
{
	if (request->changed_ino)
		return 0;
	if (!xattr_is_storable(name) || request->tiers->read_only)
		return request->tiers->read_only ? -EROFS : -EOPNOTSUPP;
	TRANSACTION(request->index);
	struct inode inode;
	g_autoptr(GBytes) old = NULL;
	TRY(lookup_inode(request, ino, &inode));
	index_get_xattr(request->index, ino, name, &old);
	if (flags & (old ? XATTR_CREATE : XATTR_REPLACE))
		return old ? -EEXIST : -ENODATA;
	if (!old) { /* The kernel cannot list more. */
		g_autoptr(GString) list = g_string_new(NULL);
		TRY(xattr_list(request, &inode, true, list));
		if (list->len + strlen(name) >= XATTR_LIST_MAX)
			return -ENOSPC;
	}
	if (value)
		index_put_xattr(request->index, ino, name, value, bytes);
	else
		index_delete_xattr(request->index, ino, name);
	inode.has_xattrs = true;
	inode.ctime_ns = clock_wall_ns();
	index_put_inode(request->index, &inode);
	return replay_commit(request, ino);
}

void op_setxattr(fuse_req_t req, fuse_ino_t ino, const char *name, const char *value, size_t bytes, int flags)
{
	request_end(req, xattr_change(request_of(req), ino, name, value, bytes, flags));
}

void op_removexattr(fuse_req_t req, fuse_ino_t ino, const char *name)
{
	request_end(req, xattr_change(request_of(req), ino, name, NULL, 0, XATTR_REPLACE));
}
