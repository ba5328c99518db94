#include "directory_fill.h"

#include "store/blocks.h"
#include "store/checksum.h"
#include "store/transfer.h"

/* Large enough for a filesystem to clone well, and small enough to stop soon. */
#define OFFLOAD_BYTES (16 * CHUNK_BYTES)

struct fill {
	struct directory *directory;
	const struct store_change *change;
	int from_fd, to_fd;
	bool offload;
	struct buffer *buffer;
};

int directory_proceed(struct directory *directory, const struct store_change *change, uint64_t sent_bytes,
		      struct error *err)
{
	if (directory->store.stopping || (change->proceed && !change->proceed(change->arg, sent_bytes)))
		return error_set(err, -ECANCELED, "writing %s/%s was cancelled", directory->store.name,
				 change->key);
	return 0;
}

/* Copies some of the bytes, and returns how many. -ENODATA if the source has ended. */
static ssize_t fill_step(struct fill *fill, off_t offset_bytes, uint64_t bytes)
{
	if (fill->offload) {
		off_t from = offset_bytes, to = offset_bytes;
		ssize_t copied =
			copy_file_range(fill->from_fd, &from, fill->to_fd, &to, MIN(bytes, OFFLOAD_BYTES), 0);
		if (copied > 0)
			return copied;
		/* If the cause is more than a lack of support, reading and writing will meet it too. */
		fill->offload = false;
	}
	bytes = MIN(bytes, fill->buffer->bytes);
	TRY(transfer_read(fill->from_fd, fill->buffer->data, bytes, offset_bytes));
	if (!transfer_is_hole(fill->buffer->data, bytes))
		TRY(transfer_write(fill->to_fd, fill->buffer->data, bytes, offset_bytes));
	return (ssize_t)bytes;
}

static int fill_fail(const struct fill *fill, int code, struct error *err)
{
	if (code == -ENODATA)
		return error_set(err, -EAGAIN, "%s shrank while it was being written back",
				 fill->change->key);
	return directory_fail(fill->directory, code, "write", fill->change->key, err);
}

static int fill_extent(struct fill *fill, off_t at, off_t end, struct error *err)
{
	while (at < end) {
		ssize_t copied = fill_step(fill, at, end - at);
		if (copied < 0)
			return fill_fail(fill, (int)copied, err);
		/* Keeps the disk busy meanwhile, so that the final sync is short. */
		if ((uint64_t)copied >= CHUNK_BYTES)
			sync_file_range(fill->to_fd, at, copied, SYNC_FILE_RANGE_WRITE);
		TRY(directory_proceed(fill->directory, fill->change, copied, err));
		at += copied;
	}
	return 0;
}

int directory_fill(struct directory *directory, const struct store_change *change, int from_fd, int to_fd,
		   uint64_t size_bytes, bool within, struct error *err)
{
	if (!size_bytes)
		return 0;
	AUTO_BUFFER struct buffer *buffer =
		budget_take(directory->budget, MIN(size_bytes, CHUNK_BYTES), BUDGET_WAIT);
	struct fill fill = {directory, change, from_fd, to_fd, within, buffer};
	const off_t size = (off_t)size_bytes;
	struct stat st;
	bool sparse = blocks_have_holes(from_fd, &st);
	if (!sparse)
		TRY(fill_extent(&fill, 0, size, err));
	for (off_t at = 0; sparse && at < size;) {
		off_t start = lseek(from_fd, at, SEEK_DATA);
		if (start < 0)
			start = errno == ENXIO ? size : at;
		start = MIN(start, size);
		if (start > at)
			TRY(directory_proceed(directory, change, start - at, err));
		off_t end = lseek(from_fd, start, SEEK_HOLE);
		at = end > start ? MIN(end, size) : size;
		TRY(fill_extent(&fill, start, at, err));
	}
	/* An early end looks like a last hole. */
	if (fstat(from_fd, &st) < 0 || ftruncate(to_fd, size) < 0)
		return fill_fail(&fill, -errno, err);
	return st.st_size < size ? fill_fail(&fill, -ENODATA, err) : 0;
}

int directory_fill_from(struct directory *directory, const struct store_change *change,
			const struct store_source *source, uint64_t start_bytes, int to_fd, uint64_t to_bytes,
			struct error *err)
{
	AUTO_BUFFER struct buffer *buffer = budget_take(directory->budget, CHUNK_BYTES, BUDGET_WAIT);
	for (uint64_t at = start_bytes; at < source->size_bytes; at += CHUNK_BYTES, to_bytes += CHUNK_BYTES) {
		size_t bytes = MIN(CHUNK_BYTES, source->size_bytes - at);
		int r = transfer_read(source->fd, buffer->data, bytes, at);
		if (r == 0 && (start_bytes || at + bytes == source->size_bytes ||
			       !transfer_is_hole(buffer->data, bytes)))
			r = transfer_write(to_fd, buffer->data, bytes, to_bytes);
		if (r < 0)
			return fill_fail(&(struct fill){directory, change}, r, err);
		checksum_set_chunks(source->chunk_sums, at, buffer->data, bytes);
		TRY(directory_proceed(directory, change, bytes, err));
	}
	return 0;
}
