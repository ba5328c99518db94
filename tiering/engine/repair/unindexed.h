/* unindexed: naming data that no index names. Each result is a finding. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Brings back the unflushed files among the copies that outlived their index. If `resumed`, an earlier run
 * may have moved one without naming it. Those that may be identified as copies of cold objects are left to
 * the sweep. */
int unindexed_recover_copies(struct engine *engine, bool resumed, struct progress *progress,
			     struct error *err);

/* After a power cut, brings back the files that the index had yet to record. A writer may have synced one
 * without our seeing it (I4). Each drive is searched above its id in `after_ids`, unless that is 0. Unless
 * `by_name`, they go to lost+found. */
int unindexed_recover_created(struct engine *engine, const uint64_t after_ids[DRIVES_MAX], bool by_name,
			      struct error *err);

/* Moves one to lost+found, and gives its key there. */
int unindexed_move_to_lost(struct drive *drive, struct local_name name, char **ret_key, struct error *err);

/* Brings back the objects that a lost node was holding in the middle of a rename. */
int unindexed_recover_held(struct engine *engine, const char *node, struct progress *progress,
			   struct error *err);
