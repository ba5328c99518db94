/* waits: how long each job has had a request parked for the cold tier.
 *
 * A job is a Slurm job, a pod or a container, if its cgroup says so, and otherwise a process group, which
 * for the ranks of torchrun is the launcher's. Requests that wait at the same time count once, so a job
 * waits at most a second each second.
 *
 * Locking  Any thread may call. Requests that are never parked never come here.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct waits *waits_new(void);
void waits_free(struct waits *waits);

/* Returns what waits_end() needs. May read /proc. */
struct waiting *waits_begin(struct waits *waits, uint32_t thread, uint32_t uid);
/* Accepts a NULL `job`. */
void waits_end(struct waits *waits, struct waiting *job);

/* Adds `cold_wait` and `jobs` to `tierfs status`: all jobs, or only those of `uid`. */
void waits_describe(struct waits *waits, json_t *status, bool all, uint32_t uid);
