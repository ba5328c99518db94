/* health: which drives are failing and why, and waiting out an unreachable cold tier. */
#pragma once

#include "drive.h"

struct health *health_new(void);
void health_free(struct health *health);

/* Whether the cold tier is failing, or any drive of a local one. `ret_cause` may be NULL. */
bool health_is_failing(struct engine *engine, enum tier tier, struct error *ret_cause);

/* A failing drive gets no new copies until a probe finds it well again. */
void health_fail(struct drive *drive, const char *cause);
void health_restore(struct drive *drive);
bool health_drive_is_failing(const struct drive *drive, struct error *ret_cause);
/* A drive also counts as failing while a probe of it takes longer than stall_timeout. */
void health_begin_probe(struct drive *drive);
void health_end_probe(struct drive *drive, bool failed);
bool health_probe_failed(const struct drive *drive);
bool health_is_stalled(const struct drive *drive);
/* Whether a drive has stalled, or began to fail so lately that a writer had better wait for it. */
bool health_expects_recovery(struct engine *engine);
/* Describes a failure of a local copy, and marks the drive if the disk is to blame. Returns what to tell the
 * job: `code`, unless that would seem to be about the job's own path or quota. */
int health_local_error(struct drive *drive, int code, const char *doing, struct error *err);

/* Notes how a call to the store ended. Returns `result`. */
int health_note_cold(struct engine *engine, int result, const struct error *err);
/* One call's wait for the cold tier. */
struct cold_wait {
	int64_t since_ns; /* When its result was first wanted. */
	int64_t until_ns; /* Starts as 0. */
};

/* The same; then, if the store was unreachable, pauses and says to call again. It gives up with -EIO once
 * the configured outage has passed, counted from `since_ns` or from the outage's start if that is later.
 * Other calls that succeed meanwhile do not put that off. */
bool health_retry_cold(struct engine *engine, int *result, struct cold_wait *wait, struct error *err);
/* Asks the store whether it is still the one that was mounted, and notes the answer. */
int health_check_cold(struct engine *engine, struct error *err);
/* False if the engine is stopping. */
bool health_rest(struct engine *engine, int64_t pause_ns);
/* Ends the pauses. */
void health_wake(struct engine *engine);
