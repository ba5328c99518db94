#include "store/frames_read.h"

#include "base/scope.h"
#include "frames_format.h"
#include "store/checksum.h"

#include <assert.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <zstd.h>

#define DECODERS 16
#define STORED_BYTES_MAX ZSTD_COMPRESSBOUND(FRAME_BYTES)

struct frames {
	uint64_t id; /* No other table in this process ever has it. */
	uint64_t size_bytes;
	uint64_t offsets_bytes[]; /* Of each frame, and then of the table. */
};

/* It keeps the frame that it decoded last, since the kernel's reads seldom end where a frame does. */
struct decoder {
	uint64_t id, frame, last_use;
	bool busy;
	ZSTD_DCtx *context;
	char *stored, *plain;
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t freed;
	uint64_t uses;
	struct decoder all[DECODERS];
} decoders = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static size_t frame_plain_bytes(const struct frames *frames, uint64_t frame)
{
	return MIN(FRAME_BYTES, frames->size_bytes - frame * FRAME_BYTES);
}

static int frames_parse(struct frames *frames, const char *table, uint64_t table_offset_bytes)
{
	uint64_t count = frames_count(frames->size_bytes);
	const struct table_header *header = (const void *)table;
	const struct table_entry *entries = (const void *)(header + 1);
	const struct table_footer *footer = (const void *)(entries + count);
	if (GUINT32_FROM_LE(header->magic) != SKIPPABLE_MAGIC ||
	    GUINT32_FROM_LE(header->rest_bytes) != frames_table_bytes(count) - sizeof(*header) ||
	    GUINT32_FROM_LE(footer->count) != count || footer->descriptor ||
	    GUINT32_FROM_LE(footer->magic) != SEEKABLE_MAGIC)
		return -EBADMSG;
	for (uint64_t frame = 0; frame < count; frame++) {
		uint32_t stored_bytes = GUINT32_FROM_LE(entries[frame].stored_bytes);
		if (stored_bytes > STORED_BYTES_MAX ||
		    GUINT32_FROM_LE(entries[frame].plain_bytes) != frame_plain_bytes(frames, frame))
			return -EBADMSG;
		frames->offsets_bytes[frame + 1] = frames->offsets_bytes[frame] + stored_bytes;
	}
	return frames->offsets_bytes[count] == table_offset_bytes ? 0 : -EBADMSG;
}

int frames_load(int fd, uint64_t size_bytes, struct frames **ret)
{
	static atomic_uint_fast64_t last_id;
	struct stat file;
	if (fstat(fd, &file) < 0)
		return -EIO;
	uint64_t count = frames_count(size_bytes);
	size_t table_bytes = frames_table_bytes(count);
	if (size_bytes > FRAMES_PLAIN_BYTES_MAX || (uint64_t)file.st_size < table_bytes)
		return -EBADMSG;

	uint64_t table_offset_bytes = (uint64_t)file.st_size - table_bytes;
	g_autofree char *table = g_malloc(table_bytes);
	TRY(transfer_read(fd, table, table_bytes, table_offset_bytes));
	g_autoptr(frames_t) frames = g_atomic_rc_box_alloc0(sizeof(*frames) + (count + 1) * sizeof(uint64_t));
	frames->id = ++last_id;
	frames->size_bytes = size_bytes;
	TRY(frames_parse(frames, table, table_offset_bytes));
	*ret = g_steal_pointer(&frames);
	return 0;
}

struct frames *frames_ref(struct frames *frames)
{
	return g_atomic_rc_box_acquire(frames);
}

void frames_unref(struct frames *frames)
{
	g_atomic_rc_box_release(frames);
}

/* The decoder that has this frame or is at work on it, or else the one idle for longest; perhaps NULL. */
static struct decoder *decoder_find(uint64_t id, uint64_t frame)
{
	struct decoder *idlest = NULL;
	for (struct decoder *decoder = decoders.all; decoder < decoders.all + DECODERS; decoder++) {
		if (decoder->id == id && decoder->frame == frame)
			return decoder;
		if (!decoder->busy && (!idlest || decoder->last_use < idlest->last_use))
			idlest = decoder;
	}
	return idlest;
}

static struct decoder *decoder_take(uint64_t id, uint64_t frame, bool *ret_decoded)
{
	LOCKED(&decoders.lock);
	struct decoder *decoder;
	while (!(decoder = decoder_find(id, frame)) || decoder->busy)
		pthread_cond_wait(&decoders.freed, &decoders.lock);
	*ret_decoded = decoder->id == id && decoder->frame == frame;
	decoder->id = id;
	decoder->frame = frame;
	decoder->last_use = ++decoders.uses;
	decoder->busy = true;
	return decoder;
}

static void decoder_give(struct decoder *decoder, bool has_frame)
{
	LOCKED(&decoders.lock);
	if (!has_frame)
		decoder->id = 0;
	decoder->busy = false;
	pthread_cond_broadcast(&decoders.freed);
}

static int decoder_run(struct decoder *decoder, const struct frames *frames, int fd, char *out)
{
	if (!decoder->stored) {
		decoder->stored = g_malloc(STORED_BYTES_MAX);
		decoder->plain = g_malloc(FRAME_BYTES);
	}
	if (!decoder->context && !(decoder->context = ZSTD_createDCtx()))
		return -ENOMEM;
	const uint64_t *offsets_bytes = &frames->offsets_bytes[decoder->frame];
	size_t stored_bytes = offsets_bytes[1] - offsets_bytes[0];
	size_t plain_bytes = frame_plain_bytes(frames, decoder->frame);
	TRY(transfer_read(fd, decoder->stored, stored_bytes, offsets_bytes[0]));
	size_t got_bytes = ZSTD_decompressDCtx(decoder->context, out ? out : decoder->plain, plain_bytes,
					       decoder->stored, stored_bytes);
	return got_bytes == plain_bytes ? 0 : -EBADMSG;
}

static int frames_read_one(const struct frames *frames, int fd, char *out, size_t bytes,
			   uint64_t offset_bytes)
{
	uint64_t frame = offset_bytes / FRAME_BYTES;
	bool decoded;
	struct decoder *decoder = decoder_take(frames->id, frame, &decoded);
	bool direct = !decoded && bytes == frame_plain_bytes(frames, frame);
	int r = decoded ? 0 : decoder_run(decoder, frames, fd, direct ? out : NULL);
	if (r == 0 && !direct)
		memcpy(out, decoder->plain + offset_bytes % FRAME_BYTES, bytes);
	decoder_give(decoder, r == 0 && !direct);
	return r;
}

int frames_read(const struct frames *frames, int fd, void *buf, size_t bytes, uint64_t offset_bytes)
{
	uint64_t end_bytes = offset_bytes + bytes;
	assert(!bytes || end_bytes <= frames->size_bytes);
	for (uint64_t at = offset_bytes, next; at < end_bytes; at = next) {
		next = MIN(end_bytes, (at / FRAME_BYTES + 1) * FRAME_BYTES);
		TRY(frames_read_one(frames, fd, (char *)buf + (at - offset_bytes), next - at, at));
	}
	return 0;
}

static int decode_chunks(struct transfer *transfer, struct checksum *sum)
{
	g_autoptr(frames_t) frames = NULL;
	TRY(frames_load(transfer->from_fd, transfer->size_bytes, &frames));
	transfer->write_failed =
		transfer->to_fd >= 0 && ftruncate(transfer->to_fd, (off_t)transfer->size_bytes) < 0;
	if (transfer->write_failed)
		return -errno;

	AUTO_BUFFER struct buffer *chunk =
		budget_take(transfer->budget, MIN(transfer->size_bytes, CHUNK_BYTES), BUDGET_DEMAND);
	for (uint64_t at = 0; at < transfer->size_bytes; at += CHUNK_BYTES) {
		size_t bytes = MIN(CHUNK_BYTES, transfer->size_bytes - at);
		TRY(frames_read(frames, transfer->from_fd, chunk->data, bytes, at));
		TRY(transfer_pass_on(transfer, sum, chunk->data, bytes, at));
	}
	return 0;
}

int frames_decode(struct transfer *transfer, struct checksum *ret_sum, struct error *err)
{
	*ret_sum = (struct checksum){0};
	transfer->write_failed = false;
	return transfer_explain(transfer, decode_chunks(transfer, ret_sum), err);
}
