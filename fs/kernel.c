#include "fs/kernel.h"

#include "base/crash.h"
#include "base/log.h"
#include "base/scope.h"

#include <assert.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

enum {
	OPEN_KEEP_CACHE = 1 << 1,
	OPEN_NO_FLUSH = 1 << 5,
	OPEN_PASSTHROUGH = 1 << 7,
	NOTIFY_RESEND = 7,
	PROTOCOL_MINOR = 31, /* As libfuse 3.10 speaks it. Whatever is newer goes by flags. */
	/* Places in the body of INIT, as 32-bit words. */
	INIT_READAHEAD = 2,
	INIT_FLAGS = 3,
	INIT_REQUEST_FLAGS2 = 4,
};

struct init_reply {
	struct fuse_out_header header;
	uint32_t major, minor, max_readahead, flags;
	uint16_t max_background, congestion_threshold;
	uint32_t max_write, time_gran;
	uint16_t max_pages, map_alignment;
	uint32_t flags2, max_stack_depth, reserved[6];
};
static_assert(sizeof(struct init_reply) == sizeof(struct fuse_out_header) + sizeof(struct fuse_init_out),
	      "the reply has kept its size since protocol 7.23");

struct backing_map {
	int32_t fd;
	uint32_t flags;
	uint64_t padding;
};
#define BACKING_OPEN _IOW(229, 1, struct backing_map)
#define BACKING_CLOSE _IOW(229, 2, uint32_t)

struct kernel_opened kernel_opened(uint64_t fh, int backing_id, bool flushes)
{
	flushes |= CRASH_SWITCH("TIERFS_ALWAYS_FLUSH"); /* As a kernel before 5.16 does. */
	/* The kernel fails an open that asks for both. Keeping the cache is safe, since a passthrough open
	 * drops it, nothing fills it while that writes, and a file changed outside becomes a new inode. */
	return (struct kernel_opened){
		fh, (flushes ? 0 : OPEN_NO_FLUSH) | (backing_id ? OPEN_PASSTHROUGH : OPEN_KEEP_CACHE),
		backing_id};
}

uint64_t kernel_offers(const void *init_request)
{
	const uint32_t *words = (const uint32_t *)((const struct fuse_in_header *)init_request + 1);
	uint64_t flags = words[INIT_FLAGS];
	return flags & KERNEL_INIT_EXT ? flags | (uint64_t)words[INIT_REQUEST_FLAGS2] << 32 : flags;
}

int kernel_ask_offers(int device, uint64_t *ret)
{
	AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "fuse", FSOPEN_CLOEXEC);
	if (context < 0)
		return -errno;
	g_autofree char *number = g_strdup_printf("%d", device);
	const char *const options[][2] = {
		{"fd", number}, {"rootmode", "40000"}, {"user_id", "0"}, {"group_id", "0"}};
	for (size_t i = 0; i < G_N_ELEMENTS(options); i++)
		if (syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, options[i][0], options[i][1], 0) < 0)
			return -errno;
	g_autofree void *init = g_malloc0(FUSE_MIN_READ_BUFFER);
	if (syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0 ||
	    read(device, init, FUSE_MIN_READ_BUFFER) < 0)
		return -errno;
	*ret = kernel_offers(init);
	return 0;
}

void kernel_withdraw(void *init_request, uint64_t flags)
{
	((uint32_t *)((struct fuse_in_header *)init_request + 1))[INIT_REQUEST_FLAGS2] &=
		~(uint32_t)(flags >> 32);
}

int kernel_answer_init(int device, const void *init_request, const struct kernel_terms *terms)
{
	const struct fuse_in_header *request = init_request;
	uint64_t flags = terms->flags & kernel_offers(request);
	const struct init_reply reply = {
		.header = {.len = sizeof(reply), .unique = request->unique},
		.major = FUSE_KERNEL_VERSION,
		.minor = PROTOCOL_MINOR,
		.max_readahead = ((const uint32_t *)(request + 1))[INIT_READAHEAD],
		.flags = (uint32_t)flags,
		.flags2 = (uint32_t)(flags >> 32),
		.max_background = terms->background_max,
		.congestion_threshold = terms->background_max / 4 * 3,
		.max_write = terms->write_bytes,
		.max_pages = terms->write_bytes / getpagesize(),
		.time_gran = 1,
		.max_stack_depth = flags & KERNEL_PASSTHROUGH ? terms->stack_depth : 0,
	};
	return write(device, &reply, sizeof(reply)) < 0 ? -errno : 0;
}

int kernel_add_backing(int device, int fd)
{
	int id = ioctl(device, BACKING_OPEN, &(struct backing_map){.fd = fd});
	return id < 0 ? -errno : id;
}

void kernel_remove_backing(int device, int backing_id)
{
	ioctl(device, BACKING_CLOSE, &backing_id);
}

static int kernel_send(int device, uint64_t unique, int code)
{
	struct fuse_out_header header = {.len = sizeof(header), .error = code, .unique = unique};
	return write(device, &header, sizeof(header)) < 0 ? -errno : 0;
}

void kernel_resend(int device)
{
	int r = kernel_send(device, 0, NOTIFY_RESEND);
	if (r < 0 && kernel_is_connected(device))
		log_error("the kernel will not send unanswered requests again: %s", g_strerror(-r));
}

void kernel_reply_error(int device, uint64_t unique, int code)
{
	kernel_send(device, unique, code); /* It fails only if nobody waits any more. */
}

bool kernel_expire(int device, uint64_t ino)
{
	/* Dropping only its attributes takes no lock that a request could hold. */
	struct {
		struct fuse_out_header header;
		struct fuse_notify_inval_inode_out body;
	} notice = {{sizeof(notice), FUSE_NOTIFY_INVAL_INODE, 0}, {ino, -1, 0}};
	return write(device, &notice, sizeof(notice)) >= 0;
}

int kernel_clone(int device)
{
	AUTO_CLOSE int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
	return fd < 0 || ioctl(fd, FUSE_DEV_IOC_CLONE, &device) < 0 ? -errno : scope_take_fd(&fd);
}

bool kernel_is_connected(int device)
{
	struct pollfd state = {.fd = device};
	return poll(&state, 1, 0) <= 0 || !(state.revents & POLLERR);
}
