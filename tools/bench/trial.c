#include "trial.h"

#include "base/clock.h"
#include "bench.h"
#include "data.h"
#include "loads.h"

#include <inttypes.h>
#include <stdlib.h>

/* As PyTorch's DataLoader does. */
#define BATCHES_AHEAD_PER_THREAD 2
/* Random reads take this share of the samples, so that most are not in the page cache yet. */
#define RANDOM_SHARE 4
#define RANDOM_FILES_MAX 512

atomic_bool bench_interrupted;

struct loader {
	struct trial *trial;
	char *buffer;
	GThread *thread;
};

int trial_plan(struct trial *trial, const char *directory, uint64_t size_bytes, uint64_t files,
	       struct error *err)
{
	const struct load *load = trial->load;
	trial->files = files         ? files
		       : load->files ? load->files
				     : MAX(size_bytes / (load->sample_bytes * load->samples_per_file), 1);
	trial->samples_per_file = load->whole_size ? MAX(size_bytes / trial->files / BENCH_PIECE_BYTES, 1) *
							     (BENCH_PIECE_BYTES / load->sample_bytes)
						   : load->samples_per_file;
	if (trial->files >
		    (load_is_random(load) ? RANDOM_FILES_MAX : BENCH_SAMPLES_MAX / trial->samples_per_file) ||
	    trial->files * trial->samples_per_file > BENCH_SAMPLES_MAX)
		return error_set(err, -E2BIG,
				 "%s would have over %d samples, or too many files; ask for less", load->name,
				 BENCH_SAMPLES_MAX);

	trial->steps = trial->files;
	trial->samples = trial->files * (load->data ? trial->samples_per_file : 1);
	if (load_is_random(load))
		trial->steps = trial->samples /= RANDOM_SHARE;
	if (load_is_scan(load))
		trial->steps = (trial->files + DATA_FILES_PER_FOLDER - 1) / DATA_FILES_PER_FOLDER;
	trial->folder = g_strdup_printf("%s/" BENCH_FOLDER "/%s-%" PRIu64 "x%" PRIu64, directory,
					load->data ? load->data : load->name, trial->files,
					trial->samples_per_file * load->sample_bytes);
	trial->latencies_ms = g_new(float, trial->samples);
	pthread_mutex_init(&trial->lock, NULL);
	pthread_cond_init(&trial->changed, NULL);
	return 0;
}

void trial_clear(struct trial *trial)
{
	g_free(trial->folder);
	g_free(trial->latencies_ms);
}

void trial_note_sample(struct trial *trial, int64_t began_ns)
{
	float latency_ms = (float)(clock_steady_ns() - began_ns) / NS_PER_MS;
	uint64_t ahead = (uint64_t)BATCHES_AHEAD_PER_THREAD * trial->threads * trial->load->batch;
	LOCKED(&trial->lock);
	trial->latencies_ms[trial->loaded++] = latency_ms;
	if (!trial->computes)
		return;
	if (trial->loaded % trial->load->batch == 0 || trial->loaded == trial->samples)
		pthread_cond_broadcast(&trial->changed);
	while (trial->loaded >= trial->consumed + ahead && !trial->failure)
		pthread_cond_wait(&trial->changed, &trial->lock);
}

static void *trial_load(void *arg)
{
	struct loader *loader = arg;
	struct trial *trial = loader->trial;
	struct error err;
	int r = 0;
	for (uint64_t nth; r == 0 && (nth = trial->next_step++) < trial->steps;)
		r = bench_interrupted ? error_set(&err, -EINTR, "interrupted")
				      : trial->load->step(trial, nth, loader->buffer, &err);
	LOCKED(&trial->lock);
	if (r < 0 && !trial->failure) {
		trial->failure = r;
		trial->err = err;
		trial->next_step = trial->steps;
		pthread_cond_broadcast(&trial->changed);
	}
	return NULL;
}

/* Returns how many samples it has taken: a batch, or what is left, or none after a failure. */
static uint64_t trial_take_batch(struct trial *trial)
{
	LOCKED(&trial->lock);
	uint64_t count = MIN(trial->load->batch, trial->samples - trial->consumed);
	while (trial->loaded < trial->consumed + count && !trial->failure)
		pthread_cond_wait(&trial->changed, &trial->lock);
	trial->consumed += count;
	pthread_cond_broadcast(&trial->changed);
	return trial->failure ? 0 : count;
}

/* Returns the seconds spent computing. */
static double trial_compute(struct trial *trial)
{
	int64_t busy_ns = 0;
	for (uint64_t count; (count = trial_take_batch(trial));) {
		int64_t began_ns = clock_steady_ns();
		g_usleep((gulong)(trial->load->compute_s * G_USEC_PER_SEC * (double)count /
				  trial->load->batch));
		busy_ns += clock_steady_ns() - began_ns;
	}
	return (double)busy_ns / NS_PER_S;
}

static uint32_t *trial_shuffle(uint64_t count)
{
	uint32_t *order = g_new0(uint32_t, count);
	for (uint32_t i = 0; i < count; i++) {
		uint32_t other = (uint32_t)g_random_int_range(0, (int32_t)i + 1);
		order[i] = order[other];
		order[other] = i;
	}
	return order;
}

static int trial_time(struct trial *trial, struct outcome *ret)
{
	g_autofree struct loader *loaders = g_new(struct loader, trial->threads);
	for (unsigned i = 0; i < trial->threads; i++)
		loaders[i] = (struct loader){trial, data_new_buffer()};
	trial->next_step = trial->loaded = trial->consumed = 0;

	int64_t began_ns = clock_steady_ns();
	for (unsigned i = 0; i < trial->threads; i++)
		loaders[i].thread = g_thread_new("load", trial_load, &loaders[i]);
	ret->compute_s = trial->computes ? trial_compute(trial) : 0;
	for (unsigned i = 0; i < trial->threads; i++) {
		g_thread_join(loaders[i].thread);
		free(loaders[i].buffer);
	}
	ret->seconds = (double)(clock_steady_ns() - began_ns) / NS_PER_S;
	return trial->failure;
}

static int trial_compare(const void *left, const void *right)
{
	return (*(const float *)left > *(const float *)right) -
	       (*(const float *)left < *(const float *)right);
}

int trial_run(struct trial *trial, struct outcome *ret, struct error *err)
{
	bool random = load_is_random(trial->load);
	g_autofree uint32_t *order = trial->order =
		trial_shuffle(trial->files * (random ? trial->samples_per_file : 1));
	g_autofree int *fds = trial->fds = g_new(int, RANDOM_FILES_MAX);
	uint64_t opened = 0;
	int r = 0;
	while (random && opened < trial->files && (r = load_open(trial, opened, &trial->err)) >= 0)
		fds[opened++] = r;
	if (r >= 0)
		r = trial_time(trial, ret);
	while (opened)
		close(fds[--opened]);
	if (r < 0)
		return error_set(err, r, "%s", trial->err.text);

	qsort(trial->latencies_ms, trial->samples, sizeof(float), trial_compare);
	ret->p50_ms = trial->latencies_ms[trial->samples / 2];
	ret->p99_ms = trial->latencies_ms[trial->samples * 99 / 100];
	ret->max_ms = trial->latencies_ms[trial->samples - 1];
	return 0;
}
