/* pins: files and trees that were pinned by hand.
 *
 * A pin belongs to an inode, so it follows a rename. A directory's covers all that lies below it, now or
 * later, and the nearest pin above a file is the one that counts.
 */
#pragma once

#include "mover/placement/orders.h"

struct pins {
	atomic_bool any;
	atomic_uint orders; /* Pin orders under way. The patrol leaves the moving to them. */
	/* Held from checking that a pin fits until it is stored. Taken before any other lock. */
	pthread_mutex_t changing;
};

struct pins *pins_open(struct tiers *tiers);

/* Returns the inode whose unexpired pin covers `ino`, or 0. */
uint64_t pins_find(struct tiers *tiers, uint64_t ino, struct pinned *ret);
/* These three need `changing`. The first two are durable when they return. */
int pins_add(struct tiers *tiers, const GArray *inodes, struct pinned pinned, struct error *err);
/* Removes the pins at or below the inodes, and returns how many there were. */
int pins_remove(struct tiers *tiers, const GArray *inodes, struct error *err);
/* Forgets pins that have expired, or whose file is gone. */
int pins_tidy(struct tiers *tiers, struct error *err);

/* Calls `visit` for each file that is pinned, by hand or `with_rules`, wherever it lies now. */
typedef int pinned_fn(void *arg, const struct inode *inode, const struct content *content, enum tier pin);
int pins_walk(struct tiers *tiers, bool with_rules, pinned_fn *visit, void *arg, struct progress *progress,
	      struct error *err);
/* What those files take up once they are all in place. */
int pins_measure(struct tiers *tiers, bool with_rules, uint64_t ret_bytes[LOCAL_TIERS],
		 struct progress *progress, struct error *err);

/* Adds a row for each pin, up to a limit. Returns how many it left out. */
unsigned pins_describe(struct tiers *tiers, json_t *rows);
