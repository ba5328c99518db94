/* catalog_publish: writes and removes the objects of versions in the cold tier. Not for FUSE threads (I6). */
#pragma once

#include "catalog.h"

/* Stores its intent, in place of any other; or once header.complete is set, its manifest in place of that. */
int catalog_publish(struct engine *engine, struct version *version, struct error *err);
/* Removes its object, if that is still the one listed. */
int catalog_withdraw(struct engine *engine, const struct listed *listed, struct error *err);
/* For moving the cold tier: puts a finished manifest in place of its listed one, and leaves the view alone.
 */
int catalog_store(struct engine *engine, struct version *version, struct error *err);
