/* tuning: changing the policy of a running mount.
 *
 * The policy in force is the config file and the flags, and over them the changes made with `policy set`.
 * A call that fails changes nothing. One that succeeds is durable: changes last until they are reset, and a
 * reloaded file lasts across workers.
 */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Puts in force what earlier workers saved. `mount_id` is the same for every worker of one mount. */
int tuning_open(struct engine *engine, uint64_t mount_id, struct error *err);
void tuning_free(struct tuning *tuning);
/* Call when a disk has come back, as a capacity may be a share of it. */
void tuning_reapply(struct engine *engine);

/* These three may leave a remark in progress->note. */
/* Each of `assignments` is NAME=VALUE. */
int tuning_set(struct engine *engine, char *const *assignments, struct progress *progress, struct error *err);
/* Takes back the changes to these keys, sections or rules; with no names, all. */
int tuning_reset(struct engine *engine, char *const *names, struct progress *progress, struct error *err);
int tuning_reload(struct engine *engine, struct progress *progress, struct error *err);
/* Reloads in the background, and logs the outcome. */
void tuning_reload_soon(struct engine *engine);

/* Adds a row for each setting that can change. */
void tuning_describe(struct engine *engine, json_t *rows);
