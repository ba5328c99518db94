/* record: heat as it is stored. */
#pragma once

#include "policy/heat.h"

/* Heat as it is stored: versioned and independent of byte order. Returns the length. */
size_t heat_encode(const struct heat *heat, uint8_t record[HEAT_RECORD_BYTES]);

/* A record that it cannot read gives a file that was never read. */
struct heat heat_decode(const uint8_t *record, size_t bytes);

/* Gives the record of each directory whose heat changed since the last call. */
void heat_tree_save(struct heat_tree *tree,
		    void (*save)(void *arg, uint64_t directory, const uint8_t *record, size_t bytes),
		    void *arg);
void heat_tree_load(struct heat_tree *tree, uint64_t directory, const uint8_t *record, size_t bytes);
