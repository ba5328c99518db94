#include "controlfile.h"

#include "base/pool.h"
#include "base/scope.h"
#include "control.h"
#include "fs/protocol.h"
#include "proc.h"
#include "pseudofile.h"

#include <poll.h>
#include <sys/socket.h>

/* A caller cannot handle a signal, or even die, until its read is answered. */
#define READ_WAIT_MS 200

struct controlfile {
	pthread_mutex_t lock;
	GHashTable *handles;
	struct pool *readers;
};

struct control_handle {
	uint64_t fh;
	int fd, device;
	GString *unsent; /* Under the lock. */
	/* One read at a time may wait, so that a handle has one thread at most. */
	atomic_bool reading;
	uint64_t read_unique;
	size_t read_bytes;
};

static void control_handle_clear(void *arg)
{
	struct control_handle *handle = arg;
	close(handle->fd);
	g_string_free(handle->unsent, TRUE);
}

static void control_handle_unref(void *handle)
{
	g_atomic_rc_box_release_full(handle, control_handle_clear);
}

void controlfile_open(struct filesystem *fs)
{
	fs->controlfile = g_new(struct controlfile, 1);
	*fs->controlfile = (struct controlfile){
		PTHREAD_MUTEX_INITIALIZER,
		g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, control_handle_unref),
		pool_new("control-read", CONTROL_USERS_MAX),
	};
}

void controlfile_close(struct filesystem *fs)
{
	if (!fs->controlfile)
		return;
	pool_free(fs->controlfile->readers);
	g_hash_table_unref(fs->controlfile->handles);
	g_clear_pointer(&fs->controlfile, g_free);
}

static int controlfile_release(struct controlfile *file, uint64_t fh)
{
	LOCKED(&file->lock);
	g_hash_table_remove(file->handles, &fh);
	return 0;
}

static int controlfile_connect(struct request *request)
{
	struct controlfile *file = request->fs->controlfile;
	struct caller who;
	proc_identify(request->header, &who);
	int fd = control_connect_user(request->fs, &who);
	TRY(fd);
	struct kernel_opened reply = {request_unique(request), FOPEN_DIRECT_IO | FOPEN_STREAM};
	struct control_handle *handle = g_atomic_rc_box_new(struct control_handle);
	*handle = (struct control_handle){reply.fh, fd, request->fs->device, g_string_new(NULL)};
	{
		LOCKED(&file->lock);
		g_hash_table_replace(file->handles, &handle->fh, handle);
	}
	if (pseudofile_reply(request, &reply, sizeof(reply)) < 0)
		controlfile_release(file, reply.fh);
	return REPLIED;
}

static int controlfile_add_piece(struct controlfile *file, uint64_t fh, const char *piece)
{
	LOCKED(&file->lock);
	struct control_handle *handle = g_hash_table_lookup(file->handles, &fh);
	if (!handle)
		return -EPIPE;
	size_t bytes = strnlen(piece, PROTOCOL_CONTROL_PIECE_BYTES);
	GString *message = g_string_append_len(handle->unsent, piece, (gssize)bytes);
	if (bytes == PROTOCOL_CONTROL_PIECE_BYTES && message->len <= PROTOCOL_MESSAGE_BYTES)
		return 0;
	int r = -EMSGSIZE; /* An empty one would read as hanging up. */
	if (message->len && message->len <= PROTOCOL_MESSAGE_BYTES)
		r = send(handle->fd, message->str, message->len, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno
												  : 0;
	g_string_truncate(message, 0);
	return r;
}

static int controlfile_send(struct request *request)
{
	const struct fuse_ioctl_in *control = request_body(request);
	if (control->cmd != PROTOCOL_CONTROL_SEND || control->in_size != PROTOCOL_CONTROL_PIECE_BYTES)
		return -ENOTTY;
	TRY(controlfile_add_piece(request->fs->controlfile, control->fh, (const char *)(control + 1)));
	return pseudofile_reply(request, &(struct fuse_ioctl_out){0}, sizeof(struct fuse_ioctl_out));
}

static void controlfile_answer_read(void *arg)
{
	struct control_handle *handle = arg;
	uint64_t unique = handle->read_unique;
	g_autofree char *message = g_malloc(handle->read_bytes);
	poll(&(struct pollfd){.fd = handle->fd, .events = POLLIN}, 1, READ_WAIT_MS);
	ssize_t bytes = recv(handle->fd, message, handle->read_bytes, MSG_DONTWAIT);
	bool silent = bytes < 0 && errno == EAGAIN;
	handle->reading = false;
	if (silent)
		kernel_reply_error(handle->device, unique, -EAGAIN);
	else
		pseudofile_reply_later(handle->device, unique, message, (size_t)MAX(bytes, 0));
	control_handle_unref(handle);
}

static int controlfile_receive(struct request *request)
{
	struct controlfile *file = request->fs->controlfile;
	const struct fuse_read_in *read = request_body(request);
	LOCKED(&file->lock);
	struct control_handle *handle = g_hash_table_lookup(file->handles, &read->fh);
	if (!handle)
		return 0;
	if (atomic_exchange(&handle->reading, true))
		return -EBUSY;
	handle->read_unique = request->header->unique;
	handle->read_bytes = MIN(read->size, PROTOCOL_MESSAGE_BYTES);
	pool_submit(file->readers, URGENCY_DEMAND, controlfile_answer_read, g_atomic_rc_box_acquire(handle));
	return REPLIED;
}

int controlfile_run(struct request *request)
{
	switch (request->header->opcode) {
	case FUSE_OPEN:
		return controlfile_connect(request);
	case FUSE_IOCTL:
		return controlfile_send(request);
	case FUSE_READ:
		return controlfile_receive(request);
	case FUSE_RELEASE:
		return controlfile_release(request->fs->controlfile,
					   ((const struct fuse_release_in *)request_body(request))->fh);
	default:
		return pseudofile_run(request);
	}
}
