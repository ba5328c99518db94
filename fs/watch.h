/* watch: the supervisor's eye on one worker at a time. It obeys signals, and kills a worker that hangs.
 *
 * No call waits for a disk, or for longer than its limit, so the mount can always be ended.
 */
#pragma once

#include "mounting.h"

#include <glib.h>

struct watch {
	struct mounting *mounting;
	struct open_table_memory *table;
	int64_t hung_ns;
	int signals;
	struct pool *log;

	GPid worker; /* 0 once it has exited. */
	int status;  /* From waitpid(). */
	bool quits;  /* It was told to stop without writing back. */
	bool hung;   /* It was killed for its silence. */
};

/* Blocks the signals that it obeys, so call it before any thread starts. */
int watch_open(struct watch *watch, const struct config *config, struct error *err);
/* Waits until the log has been written. */
void watch_close(struct watch *watch);

/* True once the mount has ended, or someone has asked that it should. */
bool watch_is_ending(const struct watch *watch);

/* Returns once a worker that is starting has something to say on `channel`; false if it is gone instead. */
bool watch_start(struct watch *watch, int channel);
/* Returns once the worker has exited; or, if the mount is ending, once it has proved impossible to kill. */
void watch_exit(struct watch *watch);
/* For when there is no worker. Returns early if the mount is ending. */
void watch_pause(struct watch *watch, int64_t pause_ns);

/* Logs an error from another thread, as the log's disk may be what has stalled. */
void watch_log(struct watch *watch, const char *format, ...) G_GNUC_PRINTF(2, 3);
