#include "splice.h"

#include "base/scope.h"
#include "fs/kernel.h"

#include <fcntl.h>
#include <glib.h>

#define PIPE_BYTES (2 * SPLICE_BYTES_MAX)
/* Half of what a user may have by default. Beyond all of that, the user's other pipes would be tiny. */
#define PIPES_MAX 32

struct reply_pipe {
	int ends[2];
	bool taken, made;
};

static pthread_mutex_t pipes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct reply_pipe pipes[PIPES_MAX];

static struct reply_pipe *pipe_take(void)
{
	LOCKED(&pipes_lock);
	for (struct reply_pipe *each = pipes; each < pipes + PIPES_MAX; each++) {
		if (!each->taken) {
			each->taken = true;
			return each;
		}
	}
	return NULL;
}

/* Unless it is `empty`, it may hold part of a reply, and is made anew for the next. */
static void pipe_give(struct reply_pipe *pipe, bool empty)
{
	if (pipe->made && !empty) {
		close(pipe->ends[0]);
		close(pipe->ends[1]);
		pipe->made = false;
	}
	LOCKED(&pipes_lock);
	pipe->taken = false;
}

static bool pipe_make(struct reply_pipe *pipe)
{
	if (pipe->made)
		return true;
	pipe->made = pipe2(pipe->ends, O_CLOEXEC | O_NONBLOCK) == 0;
	return pipe->made && fcntl(pipe->ends[1], F_SETPIPE_SZ, PIPE_BYTES) > 0;
}

static bool pipe_fill(const struct reply_pipe *pipe, uint64_t unique, int fd, loff_t offset, size_t bytes)
{
	const struct fuse_out_header header = {.len = (uint32_t)(sizeof(header) + bytes), .unique = unique};
	if (write(pipe->ends[1], &header, sizeof(header)) != sizeof(header))
		return false;
	for (ssize_t moved; bytes; bytes -= (size_t)moved)
		if ((moved = splice(fd, &offset, pipe->ends[1], NULL, bytes, SPLICE_F_NONBLOCK)) <= 0)
			return false;
	return true;
}

bool splice_load(void *arg, int fd, uint64_t offset_bytes, size_t bytes)
{
	struct splicing *splicing = arg;
	struct reply_pipe *pipe = bytes <= SPLICE_BYTES_MAX ? pipe_take() : NULL;
	if (!pipe)
		return false;
	if (!pipe_make(pipe) || !pipe_fill(pipe, splicing->unique, fd, (loff_t)offset_bytes, bytes)) {
		pipe_give(pipe, false);
		return false;
	}
	splicing->pipe = pipe;
	splicing->bytes = sizeof(struct fuse_out_header) + bytes;
	return true;
}

void splice_send(struct splicing *splicing, int device)
{
	bool sent = splice(splicing->pipe->ends[0], NULL, device, NULL, splicing->bytes, 0) > 0;
	pipe_give(splicing->pipe, sent);
	if (!sent)
		kernel_reply_error(device, splicing->unique, -EIO);
}
