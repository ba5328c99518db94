/* chunk: one chunk's object in the shared tier. */
#pragma once

#include "tier.h"

struct chunk {
	char key[sizeof(SHARED_FOLDER "00/") + SHARED_NAME_DIGITS];
	uint64_t seed;
	unsigned folder;
	size_t bytes;
	struct object claim; /* While this node has one. */
	/* The object as it is stored: `bytes` of data, a note, and the checksum of both. */
	struct buffer *buffer;
	size_t note_bytes;
};

enum chunk_state {
	CHUNK_UNKNOWN,
	CHUNK_FOUND,   /* In its buffer. */
	CHUNK_CLAIMED, /* This node is to fetch it and store it. */
	CHUNK_COMING,  /* Another node is. */
	CHUNK_ALONE,   /* This node is to fetch it for itself. */
	CHUNK_DONE,
};

/* How long another node's claim is waited for. */
#define CHUNK_PATIENCE_NS (5 * NS_PER_S)

void chunk_init(struct shared *shared, struct chunk *chunk, const struct shared_range *range,
		size_t at_bytes);

/* Gives the chunk a buffer, which holds `data` unless that is NULL. */
void chunk_hold(struct shared *shared, struct chunk *chunk, const char *data);

/* A chunk's note gives the attributes of its cold object, which a node would otherwise have to ask for. */
void chunk_write_note(struct chunk *chunk, const struct object *object);
/* Takes it in place of a guess, or of an older description. */
void chunk_read_note(const struct chunk *chunk, struct object *object);

/* The rest block on the store. */

/* Reads it, or else tries to claim it. */
enum chunk_state chunk_look(struct shared *shared, struct chunk *chunk);

/* Replaces the claim with what is in the buffer. */
int chunk_store(struct shared *shared, struct chunk *chunk);
void chunk_unclaim(struct shared *shared, struct chunk *chunk);
