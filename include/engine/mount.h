/* mount: opening, running and closing the engine. */
#pragma once

#include "engine/hooks.h"
#include "engine/progress.h"

struct engine;

/* Opens and recovers what tier_lock_take() has locked, or refuses. Nothing moves until engine_start(). */
int engine_open(const struct config *config, const struct engine_hooks *hooks, struct engine **ret,
		struct error *err);

/* Puts in force the policy that was saved. `mount_id` is the same for every worker of one mount. */
int engine_load_policy(struct engine *engine, uint64_t mount_id, struct error *err);
/* Reads the config file again in the background, and logs the outcome. */
void engine_reload_policy(struct engine *engine);
/* Call once every handle of an earlier worker has been resumed. */
void engine_start(struct engine *engine, const char *mountpoint, bool restarted);

/* Writes back for as long as that makes progress, and otherwise says what is left (I4). `last` says that no
 * more calls will come; until then, it does not wait for files that are being written. */
int engine_drain(struct engine *engine, bool last, struct progress *progress, struct error *err);

/* Ends background work, and wakes whatever is parked. `unmounting` gives a last backup a few seconds first.
 */
void engine_stop(struct engine *engine, bool unmounting);

/* `unmounted` says that no job can still be writing, so that all it wrote can be made durable. */
void engine_close(struct engine *engine, bool unmounted);
/* Whether threads of a closed engine still wait for a server. They may keep the process from exiting. */
bool engine_left_calls_waiting(void);
