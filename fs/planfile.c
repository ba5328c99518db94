#include "planfile.h"

#include "base/scope.h"
#include "engine/plan.h"
#include "fs/protocol.h"
#include "proc.h"
#include "pseudofile.h"

static int planfile_open(struct request *request)
{
	struct caller who;
	proc_identify(request->header, &who);
	struct kernel_opened reply = {request_unique(request), FOPEN_DIRECT_IO | FOPEN_STREAM};
	TRY(plan_open(request->call.engine, reply.fh, request->header->nodeid & ~PLANFILE_BIT, &who,
		      &request->call.err));
	if (pseudofile_reply(request, &reply, sizeof(reply)) < 0)
		plan_cancel(request->call.engine, reply.fh);
	return REPLIED;
}

static int planfile_write(struct request *request)
{
	const struct fuse_write_in *write = request_body(request);
	TRY(plan_append(request->call.engine, write->fh, request_unique(request), (const char *)(write + 1),
			write->size, &request->call.err));
	return pseudofile_reply(request, &(struct fuse_write_out){write->size},
				sizeof(struct fuse_write_out));
}

static int planfile_control(struct request *request)
{
	const struct fuse_ioctl_in *control = request_body(request);
	const char *paths = (const char *)(control + 1);
	if (control->cmd == PROTOCOL_PLAN_CANCEL) {
		plan_cancel(request->call.engine, control->fh);
	} else if (control->cmd == PROTOCOL_PLAN_LEAD && control->in_size == sizeof(uint64_t)) {
		plan_note_lead(request->call.engine, control->fh, *(const uint64_t *)(control + 1));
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
	return pseudofile_reply(request, &(struct fuse_ioctl_out){0}, sizeof(struct fuse_ioctl_out));
}

int planfile_run(struct request *request)
{
	switch (request->header->opcode) {
	case FUSE_OPEN:
		return planfile_open(request);
	case FUSE_WRITE:
		return planfile_write(request);
	case FUSE_IOCTL:
		return planfile_control(request);
	case FUSE_RELEASE:
		plan_close(request->call.engine, ((const struct fuse_release_in *)request_body(request))->fh);
		return 0;
	default:
		return pseudofile_run(request);
	}
}
