/* loop: the threads that take requests. One more starts whenever all are busy, since a local disk may block.
 */
#pragma once

#include "filesystem.h"

/* The threads that take requests. If the mount ends they raise SIGTERM. */
void loop_start(struct filesystem *fs);

/* Returns once no thread is in a request. */
void loop_stop(struct filesystem *fs);

/* False if every thread has been in the same request since the last call, and no more may start. */
bool loop_is_alive(struct filesystem *fs);
