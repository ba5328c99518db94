/* consistency: close-to-open behaviour between nodes, on the paths that a rule calls shared.
 *
 * The calls with a waiter do nothing for a key outside such rules. Otherwise they return PARKED once for each
 * `step` of a request, and 0 when it is run again. None joins work that began earlier.
 */
#pragma once

#include "engine/call.h"
#include "engine/core/engine.h"

/* Refuses rules with shared paths if this mount cannot honour them. */
int consistency_check_rules(struct engine *engine, const struct config *config, struct error *err);
/* Call once the rules have changed. The kernel is to give up the names that it keeps on shared paths. */
int consistency_expire_names(struct engine *engine, struct error *err);

/* Asks the cold tier what has the name of the file `key`. */
int consistency_check(struct engine *engine, const char *key, struct waiter *waiter);
/* Lists a directory again; with `deep`, all below it too. */
int consistency_relist(struct engine *engine, const char *key, bool deep, struct waiter *waiter,
		       enum wait_reason step);
/* Waits until the cold tier has what was done here under `key`. */
int consistency_publish(struct engine *engine, const char *key, struct waiter *waiter, enum wait_reason step);
