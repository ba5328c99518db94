/* kernel: the parts of the FUSE protocol that libfuse 3.10 lacks, or does not let its user change. */
#pragma once

#include <linux/fuse.h>
#include <stdbool.h>
#include <stdint.h>

/* Protocol 7.33, for the headers of Linux 5.10. */
#ifndef FUSE_OPEN_KILL_SUIDGID
#define FUSE_OPEN_KILL_SUIDGID (1 << 0)
#define FUSE_WRITE_KILL_SUIDGID (1 << 2)
#define FATTR_KILL_SUIDGID (1 << 11)
#endif

/* struct fuse_open_in, whose second field those headers do not name. */
struct kernel_open_request {
	uint32_t flags, open_flags;
};

/* INIT flags, with flags2 as the upper half. */
#define KERNEL_PARALLEL_DIROPS (UINT64_C(1) << 18)
#define KERNEL_CACHE_SYMLINKS (UINT64_C(1) << 23)
#define KERNEL_KILLPRIV_V2 (UINT64_C(1) << 28)
#define KERNEL_INIT_EXT (UINT64_C(1) << 30)
#define KERNEL_PASSTHROUGH (UINT64_C(1) << 37)
#define KERNEL_RESEND (UINT64_C(1) << 39)

/* A request of protocol 7.37, which has the body and the reply of CREATE. */
#define KERNEL_TMPFILE 51

/* In the `unique` of a request that was taken before. */
#define KERNEL_RESENT (UINT64_C(1) << 63)

struct kernel_opened {
	uint64_t fh;
	uint32_t flags;
	int32_t backing_id;
};
/* The reply to an open; with a backing id of 0 the daemon serves the file. With `flushes`, each close() of
 * the handle waits for a FLUSH. */
struct kernel_opened kernel_opened(uint64_t fh, int backing_id, bool flushes);

/* The flags that an INIT request offers. */
uint64_t kernel_offers(const void *init_request);
/* The same from a trial connection, which is mounted nowhere and uses up `device`. Needs CAP_SYS_ADMIN. */
int kernel_ask_offers(int device, uint64_t *ret);
/* Takes flags of the upper half out of one, as an older kernel would have sent it. */
void kernel_withdraw(void *init_request, uint64_t flags);

struct kernel_terms {
	uint64_t flags; /* Those that the kernel does not offer are left out. */
	uint32_t write_bytes;
	uint16_t background_max;
	uint32_t stack_depth; /* Counts only with passthrough. */
};
/* Returns -ENOENT if it has been answered before. */
int kernel_answer_init(int device, const void *init_request, const struct kernel_terms *terms);

/* Returns the id, or a negative errno. */
int kernel_add_backing(int device, int fd);
void kernel_remove_backing(int device, int backing_id);

/* Has every request that was taken but not answered delivered again. */
void kernel_resend(int device);
/* Another descriptor for the connection. Requests taken from it fail when it is closed. */
int kernel_clone(int device);
void kernel_reply_error(int device, uint64_t unique, int code);
bool kernel_is_connected(int device);
/* Drops the inode's attributes and ACLs, without blocking. False if the kernel has forgotten the inode. */
bool kernel_expire(int device, uint64_t ino);
static inline bool kernel_has_inode(int device, uint64_t ino)
{
	return kernel_expire(device, ino);
}
