/* outside: taking in what others have done to the cold tier. Nothing unflushed is ever given up for it: in
 * a conflict the outside version takes the name, and ours is renamed. */
#pragma once

#include "mover/tiers.h"

enum outcome {
	OUTCOME_NONE,
	OUTCOME_ADDED,
	OUTCOME_CHANGED,
	OUTCOME_REMOVED,
};

/* Asks the store about one key, and takes in the answer. Returns 1 if that changed anything. The caller has
 * the key's claim. */
int outside_check(struct tiers *tiers, const char *key, struct error *err);
/* The same, but it waits for the claim, and lets go of it. */
int outside_check_in_turn(struct tiers *tiers, const char *key, struct error *err);
/* These take the claim themselves, and return whether anything changed. */
bool outside_check_if_free(struct tiers *tiers, const char *key);
bool outside_check_when_free(struct tiers *tiers, const char *key);
/* Takes in that a directory is gone, with all that was seen in it. Adds to *removed. */
int outside_remove_tree(struct tiers *tiers, const char *key, uint64_t *removed, struct error *err);

/* The rest need a transaction. */

/* Adds an object to `directory`, which the caller puts. */
void outside_import(struct tiers *tiers, struct inode *directory, const char *key,
		    const struct store_entry *found);
/* Takes in that `key` holds `found`, or with NULL, nothing. Inodes that lose their last name are added to
 * `orphans`, for outside_reap() once the transaction has ended. */
enum outcome outside_absorb(struct tiers *tiers, const char *key, const struct store_entry *found,
			    GArray *orphans);
/* Brings back a removed directory or regular file, if its name is free. */
void outside_restore(struct tiers *tiers, const char *key, const struct object *object);

void outside_reap(struct tiers *tiers, GArray *orphans);
