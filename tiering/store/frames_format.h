/* The end of a file of frames: a skippable frame that holds a header, an entry for each frame, and a footer.
 * All fields are little-endian. */
#pragma once

#include "store/frames.h"

#define SKIPPABLE_MAGIC 0x184D2A5E
#define SEEKABLE_MAGIC 0x8F92EAB1

struct table_header {
	uint32_t magic, rest_bytes;
};

struct table_entry {
	uint32_t stored_bytes, plain_bytes;
};

struct table_footer {
	uint32_t count;
	uint8_t descriptor; /* 0: the entries have no checksums, as each frame has its own. */
	uint32_t magic;
} __attribute__((packed));

G_STATIC_ASSERT(CHUNK_BYTES % FRAME_BYTES == 0);

static inline uint64_t frames_count(uint64_t size_bytes)
{
	return (size_bytes + FRAME_BYTES - 1) / FRAME_BYTES;
}

static inline size_t frames_table_bytes(uint64_t count)
{
	return sizeof(struct table_header) + count * sizeof(struct table_entry) + sizeof(struct table_footer);
}
