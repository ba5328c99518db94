#include "store/transfer.h"

#include "base/scope.h"
#include "checksum_hole.h"
#include "store/blocks.h"
#include "store/checksum.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>

#define WRITE_UNCACHED 0x80 /* RWF_DONTCACHE, from Linux 6.14. */

int transfer_read(int fd, void *buf, size_t bytes, uint64_t offset_bytes)
{
	for (size_t done = 0; done < bytes;) {
		ssize_t n =
			TEMP_FAILURE_RETRY(pread(fd, (char *)buf + done, bytes - done, offset_bytes + done));
		if (n <= 0)
			return n ? -errno : -ENODATA;
		done += n;
	}
	return 0;
}

int transfer_write(int fd, const void *buf, size_t bytes, uint64_t offset_bytes)
{
	for (size_t done = 0; done < bytes;) {
		ssize_t n = TEMP_FAILURE_RETRY(
			pwrite(fd, (const char *)buf + done, bytes - done, offset_bytes + done));
		if (n <= 0)
			return n ? -errno : -EIO;
		done += n;
	}
	return 0;
}

int transfer_write_uncached(int fd, const void *buf, size_t bytes, uint64_t offset_bytes)
{
	ssize_t n = pwritev2(fd, &(struct iovec){(void *)buf, bytes}, 1, (off_t)offset_bytes, WRITE_UNCACHED);
	size_t done = MAX(n, 0);
	return transfer_write(fd, (const char *)buf + done, bytes - done, offset_bytes + done);
}

bool transfer_is_hole(const void *data, size_t bytes)
{
	const char *first = data;
	return !bytes || (!*first && !memcmp(first, first + 1, bytes - 1));
}

/* Old bytes must not show through the holes. */
static int destination_reset(int fd, uint64_t size_bytes)
{
	struct stat st;
	if (fstat(fd, &st) < 0 || (st.st_size && ftruncate(fd, 0) < 0) ||
	    ftruncate(fd, (off_t)size_bytes) < 0)
		return -errno;
	return 0;
}

/* How many whole chunks from `at` lie in a hole, as far as the end of their run. */
static uint64_t transfer_hole_chunks(int fd, uint64_t at, uint64_t size_bytes)
{
	off_t data = lseek(fd, (off_t)at, SEEK_DATA);
	uint64_t end = data >= 0 ? MIN((uint64_t)data, size_bytes) : errno == ENXIO ? size_bytes : at;
	return MIN((end - at) / CHUNK_BYTES, HOLE_RUN_CHUNKS - at / CHUNK_BYTES % HOLE_RUN_CHUNKS);
}

/* A file that has ended early must not pass for one that ends in a hole. */
static bool transfer_has_holes(const struct transfer *transfer)
{
	struct stat st;
	return transfer->size_bytes > CHUNK_BYTES && blocks_have_holes(transfer->from_fd, &st) &&
	       (uint64_t)st.st_size >= transfer->size_bytes;
}

int transfer_pass_on(struct transfer *transfer, struct checksum *sum, const void *chunk, size_t bytes,
		     uint64_t offset_bytes)
{
	checksum_add(sum, offset_bytes, chunk, bytes);
	bool writes = transfer->to_fd >= 0 && !transfer_is_hole(chunk, bytes);
	int r = writes ? transfer_write(transfer->to_fd, chunk, bytes, offset_bytes) : 0;
	transfer->write_failed = r < 0;
	TRY(r);
	return transfer->proceed && !transfer->proceed(transfer->arg, bytes) ? -ECANCELED : 0;
}

/* The kernel's readahead and write-back keep both disks busy meanwhile. */
static int transfer_chunks(struct transfer *transfer, struct checksum *sum)
{
	AUTO_BUFFER struct buffer *chunk =
		budget_take(transfer->budget, MIN(transfer->size_bytes, CHUNK_BYTES), BUDGET_DEMAND);
	bool sparse = transfer_has_holes(transfer);
	for (uint64_t at = 0; at < transfer->size_bytes; at += CHUNK_BYTES) {
		uint64_t holes =
			sparse ? transfer_hole_chunks(transfer->from_fd, at, transfer->size_bytes) : 0;
		if (holes) {
			struct checksum part = checksum_hole(at / CHUNK_BYTES, holes);
			checksum_merge(sum, &part);
			at += (holes - 1) * CHUNK_BYTES;
			if (transfer->proceed && !transfer->proceed(transfer->arg, 0))
				return -ECANCELED;
			continue;
		}
		size_t bytes = MIN(CHUNK_BYTES, transfer->size_bytes - at);
		TRY(transfer_read(transfer->from_fd, chunk->data, bytes, at));
		TRY(transfer_pass_on(transfer, sum, chunk->data, bytes, at));
	}
	return 0;
}

int transfer_run(struct transfer *transfer, struct checksum *ret_sum, struct error *err)
{
	struct checksum sum = {0};
	int r = transfer->to_fd < 0 ? 0 : destination_reset(transfer->to_fd, transfer->size_bytes);
	transfer->write_failed = r < 0;
	if (r == 0)
		r = transfer_chunks(transfer, &sum);
	if (ret_sum && r == 0)
		*ret_sum = sum;
	return transfer_explain(transfer, r, err);
}

int transfer_explain(const struct transfer *transfer, int code, struct error *err)
{
	if (transfer->write_failed)
		return error_sys(err, code, "cannot write the new copy");
	if (code == -ECANCELED)
		return error_set(err, -ECANCELED, "the copy was cancelled");
	if (code == -ENODATA)
		return error_set(err, -EIO, "the local copy is shorter than its %llu bytes",
				 (unsigned long long)transfer->size_bytes);
	if (code == -EBADMSG)
		return error_set(err, -EIO, "the local copy is damaged");
	return code < 0 ? error_sys(err, code, "cannot read the local copy") : 0;
}
