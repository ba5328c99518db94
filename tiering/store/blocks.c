#include "store/blocks.h"

#include "base/scope.h"
#include "store/transfer.h"

#include <fcntl.h>
#include <sys/vfs.h>

#define ZFS_TYPE 0x2fc12fc1
/* The most that ZFS holds back by default. */
#define UNCOUNTED_BYTES_MAX (INT64_C(4) << 30)
#define BLOCK_BYTES 512

static bool blocks_are_on_zfs(int fd)
{
	struct statfs fs;
	return fstatfs(fd, &fs) == 0 && fs.f_type == ZFS_TYPE;
}

void blocks_correct(int fd, struct stat *st)
{
	blkcnt_t whole = st->st_size / BLOCK_BYTES + (st->st_size % BLOCK_BYTES != 0);
	if (st->st_blocks < whole && blocks_are_on_zfs(fd))
		st->st_blocks = MIN(whole, st->st_blocks + UNCOUNTED_BYTES_MAX / BLOCK_BYTES);
}

bool blocks_have_holes(int fd, struct stat *ret)
{
	if (fstat(fd, ret) < 0)
		return false;
	blocks_correct(fd, ret);
	return ret->st_blocks < ret->st_size / BLOCK_BYTES;
}

int blocks_reserve(int fd, uint64_t size_bytes, uint64_t wanted_bytes)
{
	if (!blocks_are_on_zfs(fd))
		return fallocate(fd, 0, 0, (off_t)wanted_bytes) < 0 ? -errno : 0;
	/* Bytes that neither compress nor repeat. */
	g_autoptr(GRand) chance = g_rand_new();
	g_autofree uint32_t *noise = g_malloc(CHUNK_BYTES);
	for (uint64_t at = size_bytes; at < wanted_bytes; at += CHUNK_BYTES) {
		for (size_t i = 0; i < CHUNK_BYTES / sizeof(*noise); i++)
			noise[i] = g_rand_int(chance);
		TRY(transfer_write(fd, noise, MIN(CHUNK_BYTES, wanted_bytes - at), at));
	}
	return fsync(fd) < 0 ? -errno : 0;
}
