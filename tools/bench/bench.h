/* bench: training-shaped loads on any directory. Nothing here knows that the directory might be tierfs. */
#pragma once

#include "../command.h"
#include "base/error.h"
#include "base/scope.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define BENCH_FOLDER "tierfs-bench"
#define BENCH_PIECE_BYTES (UINT64_C(1) << 20)
#define BENCH_SAMPLES_MAX 100000000

enum access {
	ACCESS_READ,
	ACCESS_MMAP,
	ACCESS_DIRECT,
};

struct trial;

struct load {
	const char *name;
	/* What one thread does with the nth piece of work, timing each sample. */
	int (*step)(struct trial *trial, uint64_t nth, char *buffer, struct error *err);
	uint64_t sample_bytes, samples_per_file;
	unsigned threads, batch;
	double compute_s; /* For a batch; 0 if there is no accelerator. */
	uint64_t files;   /* 0: as many as make up the size. */
	const char *data; /* Loads that name the same data share it. NULL if the load writes its own. */
	bool whole_size;  /* The files share the size between them, as samples of sample_bytes. */
};

/* One pass of one load. */
struct trial {
	const struct load *load;
	char *folder;
	uint64_t files, samples_per_file;
	uint64_t steps, samples; /* In a pass. */
	unsigned threads;
	enum access access;
	bool computes;
	uint32_t *order; /* Of the files, or for random reads, of their samples. */
	int *fds;        /* For random reads, which hold their files open. */

	atomic_uint_fast64_t next_step;
	float *latencies_ms;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	uint64_t loaded, consumed;
	int failure;
	struct error err;
};

struct outcome {
	double seconds, compute_s, p50_ms, p99_ms, max_ms;
};

#define DATA_FILES_PER_FOLDER 1000

extern const struct command command_bench;
