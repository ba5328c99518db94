/* pin_table: the files and trees that were pinned by hand.
 *
 * A pin belongs to an inode, so it follows a rename. A directory's covers all that lies below it, now or
 * later, and the nearest pin above a file is the one that counts.
 */
#pragma once

#include "engine/core/engine.h"

struct listed_pin {
	uint64_t ino;
	struct pinned pinned;
};

struct pin_table *pin_table_open(struct engine *engine);
/* Costs one atomic load. */
bool pin_table_any(struct engine *engine);
/* Of struct listed_pin, expired ones too. The caller frees it. */
GArray *pin_table_list(struct engine *engine);
bool pin_has_expired(const struct pinned *pinned);
/* Returns the inode whose unexpired pin covers `ino`, or 0. */
uint64_t pin_table_find(struct engine *engine, uint64_t ino, struct pinned *ret);
/* Durable when it returns. With no `pinned`, deletes them. One thread at a time. */
int pin_table_store(struct engine *engine, const GArray *inodes, const struct pinned *pinned,
		    struct error *err);
