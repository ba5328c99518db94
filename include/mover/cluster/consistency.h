/* consistency: close-to-open behaviour between nodes, on the paths that a rule calls shared.
 *
 * The calls with a waiter do nothing for a key outside such rules. Otherwise they return PARKED once for each
 * `step` of a request, and 0 when it is run again. None joins work that began earlier.
 */
#pragma once

#include "mover/jobs.h"

enum sharing {
	SHARING_NONE,
	SHARING_BELOW, /* A directory that may lead to shared paths. It goes on working in an outage. */
	SHARING_FULL,
};

/* Costs one atomic load. */
bool consistency_in_use(struct tiers *tiers);
enum sharing consistency_of(struct tiers *tiers, const char *key);
/* The stricter of a file and a directory of that name. */
enum sharing consistency_of_name(struct tiers *tiers, const char *key);

/* Asks the cold tier what has the name of the file `key`. */
int consistency_check(struct tiers *tiers, const char *key, struct waiter *waiter);
/* Lists a directory again; with `deep`, all below it too. */
int consistency_relist(struct tiers *tiers, const char *key, bool deep, struct waiter *waiter,
		       enum wait_reason step);
/* Waits until the cold tier has what was done here under `key`. */
int consistency_publish(struct tiers *tiers, const char *key, struct waiter *waiter, enum wait_reason step);
