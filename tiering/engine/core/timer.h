/* timer: lets any layer wake the thread that keeps time (mount/tick.h). */
#pragma once

#include "engine.h"

struct timer *timer_new(void);

/* There is something to look at soon: a writer, or trash. */
void timer_hasten(struct engine *engine);
/* Whether that was called since the last time this was. */
bool timer_take_hastened(struct engine *engine);
/* Sleeps for `short_ns` if `busy` or hastened, and otherwise for `long_ns` or until hastened or stopping. */
void timer_sleep(struct engine *engine, bool busy, int64_t short_ns, int64_t long_ns);
/* Call once the engine is stopping. */
void timer_wake(struct engine *engine);
