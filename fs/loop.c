#include "loop.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/scope.h"
#include "request.h"
#include "session.h"

#include <signal.h>

#define READERS_MIN 4
#define WAKE_SIGNAL SIGUSR2

struct loop {
	struct filesystem *fs;
	unsigned readers_max; /* The kernel wakes readers in turn, so more than a few only cool the caches. */
	atomic_uint readers, answered;
	unsigned answered_before;
	atomic_bool stopping;

	pthread_mutex_t lock;
	pthread_cond_t wanted;
	unsigned resting, count, threads_max;
	pthread_t *threads;
};

static void *loop_run(void *arg);

static void loop_add_reader(struct loop *loop)
{
	LOCKED(&loop->lock);
	if (loop->resting)
		pthread_cond_signal(&loop->wanted);
	else if (!loop->stopping && loop->count < loop->threads_max)
		loop->count += pthread_create(&loop->threads[loop->count], NULL, loop_run, loop) == 0;
}

static void loop_rest(struct loop *loop)
{
	LOCKED(&loop->lock);
	loop->resting++;
	if (!loop->stopping && loop->readers >= loop->readers_max)
		pthread_cond_wait(&loop->wanted, &loop->lock);
	loop->resting--;
}

static void *loop_run(void *arg)
{
	struct loop *loop = arg;
	g_autofree struct fuse_in_header *request = g_malloc(SESSION_REQUEST_BYTES);
	/* If SIGKILL comes while the kernel faults a page in, the request fails instead of being resent. */
	explicit_bzero(request, SESSION_REQUEST_BYTES);
	pthread_setname_np(pthread_self(), "fuse");
	while (!loop->stopping) {
		loop->readers++;
		int code = read(loop->fs->device, request, SESSION_REQUEST_BYTES) < 0 ? errno : 0;
		if (!--loop->readers && !code)
			loop_add_reader(loop);
		if (code == ENODEV || code == ECONNABORTED) {
			kill(getpid(), SIGTERM);
			break;
		}
		if (code && code != EINTR && code != ENOENT)
			log_error("cannot take a request from the kernel: %s", g_strerror(code));
		if (!code)
			request_run(loop->fs, request);
		loop->answered++;
		if (loop->readers >= loop->readers_max)
			loop_rest(loop);
	}
	return NULL;
}

static void loop_wake(int signal)
{
}

void loop_start(struct filesystem *fs)
{
	sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = loop_wake}, NULL);
	unsigned threads_max = machine_sizing(g_get_num_processors(), fs->config->memory_bytes).fuse_threads;
	fs->loop = g_new(struct loop, 1);
	*fs->loop = (struct loop){
		.fs = fs,
		.readers_max = CLAMP(g_get_num_processors(), READERS_MIN, threads_max / 2),
		.threads_max = threads_max,
		.threads = g_new(pthread_t, threads_max),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wanted = PTHREAD_COND_INITIALIZER,
	};
	loop_add_reader(fs->loop);
}

void loop_stop(struct filesystem *fs)
{
	g_autofree struct loop *loop = g_steal_pointer(&fs->loop);
	{
		LOCKED(&loop->lock);
		loop->stopping = true;
		pthread_cond_broadcast(&loop->wanted);
	}
	for (unsigned i = 0; i < loop->count; i++) {
		struct timespec until;
		do { /* Again and again, as the signal may come just before the read. */
			pthread_kill(loop->threads[i], WAKE_SIGNAL);
			until = clock_to_timespec(clock_wall_ns() + 10 * NS_PER_MS);
		} while (pthread_timedjoin_np(loop->threads[i], NULL, &until) == ETIMEDOUT);
	}
	g_free(loop->threads);
}

bool loop_is_alive(struct filesystem *fs)
{
	struct loop *loop = fs->loop;
	unsigned before = loop->answered_before;
	loop->answered_before = loop->answered;
	return loop->readers || loop->answered_before != before;
}
