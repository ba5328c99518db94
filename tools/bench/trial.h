/* trial: one pass: threads that load samples, and an accelerator that sleeps for each batch of them. */
#pragma once

#include "bench.h"

/* Set by a signal: whatever is running ends with -EINTR. */
extern atomic_bool bench_interrupted;

/* Sizes the trial, whose load, access and threads are set. `files` may be 0. */
int trial_plan(struct trial *trial, const char *directory, uint64_t size_bytes, uint64_t files,
	       struct error *err);
int trial_run(struct trial *trial, struct outcome *ret, struct error *err);
void trial_clear(struct trial *trial);

/* Counts a sample that began at `began_ns`, and waits while the accelerator has enough. */
void trial_note_sample(struct trial *trial, int64_t began_ns);
