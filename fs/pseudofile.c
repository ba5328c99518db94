#include "pseudofile.h"

#include "base/log.h"
#include "base/scope.h"

#include <sys/uio.h>

#define PSEUDOFILE_MODE (S_IFREG | 0666)

struct description pseudofile_describe(uint64_t ino)
{
	/* Never cached, so that a real file named as the plan file is, should one appear, is found. */
	return (struct description){.stat = {.st_ino = ino, .st_mode = PSEUDOFILE_MODE, .st_nlink = 1}};
}

int pseudofile_reply_later(int device, uint64_t unique, const void *body, size_t bytes)
{
	struct fuse_out_header header = {sizeof(header) + bytes, 0, unique};
	const struct iovec parts[] = {{&header, sizeof(header)}, {(void *)body, bytes}};
	return writev(device, parts, G_N_ELEMENTS(parts)) < 0 ? -errno : REPLIED;
}

int pseudofile_reply(const struct request *request, const void *body, size_t bytes)
{
	return pseudofile_reply_later(request->fs->device, request->header->unique, body, bytes);
}

static int pseudofile_reply_attributes(struct request *request)
{
	struct fuse_attr_out reply = {
		.attr = {.ino = request->header->nodeid, .mode = PSEUDOFILE_MODE, .nlink = 1}};
	return pseudofile_reply(request, &reply, sizeof(reply));
}

int pseudofile_run(struct request *request)
{
	const struct fuse_setattr_in *change = request_body(request);
	switch (request->header->opcode) {
	case FUSE_FORGET:
		return REPLIED;
	case FUSE_GETATTR:
		return pseudofile_reply_attributes(request);
	case FUSE_SETATTR:
		return change->valid & (FATTR_MODE | FATTR_UID | FATTR_GID)
			       ? -EPERM
			       : pseudofile_reply_attributes(request);
	case FUSE_GETXATTR: /* The kernel asks for an ACL, and any other failure would deny access. */
		return -ENODATA;
	case FUSE_READ:
	case FUSE_FLUSH:
	case FUSE_FSYNC:
		return 0;
	default: /* Never ENOSYS, which would turn the operation off for the whole mount. */
		return -EOPNOTSUPP;
	}
}

void pseudofile_end(struct request *request, int result)
{
	if (result < 0 && request->call.err.text[0])
		log_error("%s", request->call.err.text);
	if (result != REPLIED)
		kernel_reply_error(request->fs->device, request->header->unique, result);
}
