/* bench: training-shaped loads on any directory. Nothing here knows that the directory might be tierfs. */
#pragma once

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

extern const struct load bench_loads[];
extern const size_t bench_load_count;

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

/* Set by a signal: whatever is running ends with -EINTR. */
extern atomic_bool bench_interrupted;

/* Sizes the trial, whose load, access and threads are set. `files` may be 0. */
int trial_plan(struct trial *trial, const char *directory, uint64_t size_bytes, uint64_t files,
	       struct error *err);
int trial_run(struct trial *trial, struct outcome *ret, struct error *err);
void trial_clear(struct trial *trial);
/* Counts a sample that began at `began_ns`, and waits while the accelerator has enough. */
void trial_note_sample(struct trial *trial, int64_t began_ns);

bool load_is_random(const struct load *load);
bool load_is_scan(const struct load *load);
int load_open(const struct trial *trial, uint64_t file, struct error *err);

#define DATA_FILES_PER_FOLDER 1000
/* The caller frees these two. */
char *data_path(const struct trial *trial, uint64_t file);
char *data_folder_path(const struct trial *trial, uint64_t folder);
/* Makes the folders, and the files unless the load writes its own. Returns 1, or 0 if they were there. */
int data_prepare(const struct trial *trial, struct error *err);
/* Writes one file of bytes that do not compress. `buffer` holds a piece, and is changed. */
int data_write(const char *path, uint64_t bytes, bool sync, char *buffer, struct error *err);
/* A piece of random bytes, with room to align a direct read. The caller frees it with free(). */
char *data_new_buffer(void);
int data_remove(const struct trial *trial, struct error *err);
