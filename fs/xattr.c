#include "xattr.h"

#include "base/scope.h"
#include "engine/names.h"
#include "fs/protocol.h"
#include "query.h"
#include "request.h"

#include <sys/xattr.h>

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
		int r = query_answer(request->fs, ino, name, request->header->uid, &answer);
		return r < 0 ? r == -ENOENT ? -ESTALE : r
			     : xattr_reply(request, answer, strlen(answer), capacity);
	}

	g_autoptr(GBytes) value = NULL;
	TRY(engine_get_xattr(&request->call, ino, name, &value));
	return xattr_reply(request, g_bytes_get_data(value, NULL), g_bytes_get_size(value), capacity);
}

void op_getxattr(fuse_req_t req, fuse_ino_t ino, const char *name, size_t capacity)
{
	request_end(req, xattr_get(request_of(req), ino, name, capacity));
}

void op_listxattr(fuse_req_t req, fuse_ino_t ino, size_t capacity)
{
	struct request *request = request_of(req);

	g_autoptr(GString) list = g_string_new(NULL);
	int r = engine_list_xattrs(&request->call, ino, list);
	request_end(req, r < 0 ? r : xattr_reply(request, list->str, list->len, capacity));
}

void op_setxattr(fuse_req_t req, fuse_ino_t ino, const char *name, const char *value, size_t bytes, int flags)
{
	request_end(req, engine_set_xattr(call_of(req), ino, name, value, bytes, flags));
}

void op_removexattr(fuse_req_t req, fuse_ino_t ino, const char *name)
{
	request_end(req, engine_set_xattr(call_of(req), ino, name, NULL, 0, XATTR_REPLACE));
}
