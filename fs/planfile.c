#include "planfile.h"

#include "base/log.h"
#include "base/scope.h"
#include "engine/plan.h"
#include "fs/protocol.h"

#include <linux/capability.h>
#include <sys/uio.h>

#define PLANFILE_MODE (S_IFREG | 0666)

struct description planfile_describe(uint64_t directory)
{
	/* Never cached, so that a real file of this name, should one appear, is found. */
	return (struct description){
		.stat = {.st_ino = directory | PLANFILE_BIT, .st_mode = PLANFILE_MODE, .st_nlink = 1}};
}

/* Returns -ENOENT if the caller is no longer waiting. */
static int planfile_reply(struct request *request, void *body, size_t bytes)
{
	struct fuse_out_header header = {sizeof(header) + bytes, 0, request->header->unique};
	const struct iovec parts[] = {{&header, sizeof(header)}, {body, bytes}};
	return writev(request->fs->device, parts, G_N_ELEMENTS(parts)) < 0 ? -errno : REPLIED;
}

static int planfile_reply_attributes(struct request *request)
{
	struct fuse_attr_out reply = {
		.attr = {.ino = request->header->nodeid, .mode = PLANFILE_MODE, .nlink = 1}};
	return planfile_reply(request, &reply, sizeof(reply));
}

static bool planfile_parse_groups(const char *line, struct caller *who)
{
	for (char *end;; line = end) {
		line += strspn(line, " \t");
		if (!g_ascii_isdigit(*line))
			return true;
		if (who->group_count == CALLER_GROUPS_MAX)
			return false;
		who->groups[who->group_count++] = (uint32_t)g_ascii_strtoull(line, &end, 10);
	}
}

/* A request names only one group, and says nothing of capabilities. Its caller is waiting, so the pid is its
 * own. */
static void planfile_identify(const struct fuse_in_header *header, struct caller *ret)
{
	*ret = (struct caller){header->uid, header->gid};
	g_autofree char *path = g_strdup_printf("/proc/%u/status", header->pid);
	g_autofree char *status = NULL;
	if (!g_file_get_contents(path, &status, NULL, NULL))
		return;
	const char *groups = strstr(status, "\nGroups:"), *capabilities = strstr(status, "\nCapEff:");
	ret->groups_known = groups && planfile_parse_groups(groups + strlen("\nGroups:"), ret);
	/* Only root's count: anyone may have them all in a user namespace. */
	ret->privileged = header->uid == 0 && capabilities &&
			  g_ascii_strtoull(capabilities + strlen("\nCapEff:"), NULL, 16) &
				  (CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_DAC_READ_SEARCH));
}

static int planfile_open(struct request *request)
{
	struct caller who;
	planfile_identify(request->header, &who);
	struct kernel_opened reply = {request_unique(request), FOPEN_DIRECT_IO | FOPEN_STREAM};
	TRY(plan_open(request->call.engine, reply.fh, request->header->nodeid & ~PLANFILE_BIT, &who,
		      &request->call.err));
	if (planfile_reply(request, &reply, sizeof(reply)) < 0)
		plan_cancel(request->call.engine, reply.fh);
	return REPLIED;
}

static int planfile_write(struct request *request)
{
	const struct fuse_write_in *write = request_body(request);
	TRY(plan_append(request->call.engine, write->fh, request_unique(request), (const char *)(write + 1),
			write->size, &request->call.err));
	return planfile_reply(request, &(struct fuse_write_out){write->size}, sizeof(struct fuse_write_out));
}

static int planfile_control(struct request *request)
{
	const struct fuse_ioctl_in *control = request_body(request);
	const char *paths = (const char *)(control + 1);
	if (control->cmd == PROTOCOL_PLAN_CANCEL) {
		plan_cancel(request->call.engine, control->fh);
	} else if (control->cmd == PROTOCOL_PLAN_ADD && control->in_size == PROTOCOL_PLAN_PIECE_BYTES) {
		size_t bytes = control->in_size;
		if (paths[bytes - 1])
			return -EINVAL;
		while (bytes > 1 && !paths[bytes - 2])
			bytes--;
		TRY(plan_append(request->call.engine, control->fh, request_unique(request), paths, bytes,
				&request->call.err));
	} else {
		return -ENOTTY;
	}
	return planfile_reply(request, &(struct fuse_ioctl_out){0}, sizeof(struct fuse_ioctl_out));
}

static int planfile_run(struct request *request)
{
	const struct fuse_setattr_in *change = request_body(request);
	switch (request->header->opcode) {
	case FUSE_FORGET:
		return REPLIED;
	case FUSE_GETATTR:
		return planfile_reply_attributes(request);
	case FUSE_SETATTR:
		return change->valid & (FATTR_MODE | FATTR_UID | FATTR_GID)
			       ? -EPERM
			       : planfile_reply_attributes(request);
	case FUSE_OPEN:
		return planfile_open(request);
	case FUSE_WRITE:
		return planfile_write(request);
	case FUSE_IOCTL:
		return planfile_control(request);
	case FUSE_RELEASE:
		plan_close(request->call.engine, ((const struct fuse_release_in *)request_body(request))->fh);
		return 0;
	case FUSE_READ:
	case FUSE_FLUSH:
	case FUSE_FSYNC:
		return 0;
	default: /* Never ENOSYS, which would turn the operation off for the whole mount. */
		return -EOPNOTSUPP;
	}
}

void planfile_serve(struct request *request)
{
	int r = planfile_run(request);
	if (r < 0 && request->call.err.text[0])
		log_error("%s", request->call.err.text);
	if (r != REPLIED)
		kernel_reply_error(request->fs->device, request->header->unique, r);
}
