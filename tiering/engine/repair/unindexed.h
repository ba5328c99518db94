/* unindexed: naming data that no index names. Each result is a finding. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Brings back the unflushed files among the copies in `from`, a folder on `tier`, that the index does not
 * name. Those that may be identified as copies of cold objects are left to the sweep. */
int unindexed_recover_copies(struct engine *engine, enum tier tier, struct local *from,
			     struct progress *progress, struct error *err);

/* After a power cut, brings back the files that the index had yet to record. A writer may have synced one
 * without our seeing it (I4). */
int unindexed_recover_created(struct engine *engine, enum tier tier, uint64_t synced_stamp,
			      struct error *err);

/* Moves one to lost+found, and gives its key there. */
int unindexed_move_to_lost(struct engine *engine, enum tier tier, struct local_name name, char **ret_key,
			   struct error *err);

/* Brings back the objects that a lost node was holding in the middle of a rename. */
int unindexed_recover_held(struct engine *engine, const char *node, struct progress *progress,
			   struct error *err);
