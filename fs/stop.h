/* stop: the last write-back of a mount, and the clients that wait to hear how it went (fs/protocol.h). */
#pragma once

#include "filesystem.h"

struct stop *stop_new(struct filesystem *fs);
void stop_free(struct stop *stop);

/* Serves the "stop" order, until the client hangs up. */
void stop_serve(struct stop *stop, int client, bool flush);
/* There is to be no write-back, or no more. */
void stop_skip(struct stop *stop);

/* These are for the worker's main thread, and keep its heartbeat going. The first sends the files that are
 * closed, while jobs are still served. */
void stop_flush_closed(struct stop *stop);
/* Once no more calls come: sends the rest, and tells the log and the clients. False if something is left that
 * was to be sent. */
bool stop_flush_rest(struct stop *stop);
