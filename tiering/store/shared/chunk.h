/* chunk: one chunk's object in the shared tier. */
#pragma once

#include "tier.h"

void chunk_init(struct shared *shared, struct chunk *chunk, const struct shared_range *range,
		size_t at_bytes);

/* Gives the chunk a buffer, which holds `data` unless that is NULL. */
void chunk_hold(struct shared *shared, struct chunk *chunk, const char *data);

/* A chunk's note gives the attributes of its cold object, which a node would otherwise have to ask for. */
void chunk_write_note(struct chunk *chunk, const struct object *object);
/* Takes it in place of a guess, or of an older description. */
void chunk_read_note(const struct chunk *chunk, struct object *object);

/* Reads it, or else tries to claim it. */
enum chunk_state chunk_look(struct shared *shared, struct chunk *chunk);

/* Replaces the claim with what is in the buffer. */
int chunk_store(struct shared *shared, struct chunk *chunk);
void chunk_unclaim(struct shared *shared, struct chunk *chunk);
