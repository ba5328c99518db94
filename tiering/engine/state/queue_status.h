/* queue_status: how write-back is getting on, waking it, and waiting for it. These need no transaction. */
#pragma once

#include "engine/core/engine.h"

struct queue *queue_new(struct engine *engine);
void queue_free(struct queue *queue);

/* Has write-back look at the queue no later than `when_ns` on the wall clock; 0 is at once. */
void queue_wake(struct engine *engine, int64_t when_ns);
/* Call once a file's last writer has gone: a round may have passed it over as still open. */
void queue_note_closed(struct engine *engine);

/* Call after committing that a content is flushed. Evicting its copy relies on that (I8). */
void queue_note_flushed(struct engine *engine);
uint64_t queue_flushed_position(struct engine *engine);

/* Hurries all that is queued, and waits until one more file is flushed. -ENOENT if nothing is waiting to be,
 * and the latest failure if uploads have only been failing for too long. */
int queue_await_upload(struct engine *engine, struct error *err);
/* Adds its fields to a status object; paths only with `names`. */
void queue_describe(struct engine *engine, json_t *status, bool names);
