/* Preloaded into the daemon, it times every mutex, the libraries' too, in the file that LOCK_TIMES names.
 * Each process needs its own file, so its id is appended. The times include one reading of the clock. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define SLOTS (1 << 16)
#define HELD_MAX 32

/* Mutexes that collide share a slot, which can only overstate. As cases_opens.py reads it. */
struct slot {
	_Atomic uint64_t takes, held_ns, caller;
};

static struct slot *slots;
static _Thread_local struct {
	pthread_mutex_t *mutex;
	uint64_t since_ns;
} held[HELD_MAX] __attribute__((tls_model("initial-exec")));
static _Thread_local unsigned held_count __attribute__((tls_model("initial-exec")));

#define NEXT(name) \
	static __typeof__(name) *next; \
	if (!next) \
	next = dlsym(RTLD_NEXT, #name)

__attribute__((constructor)) static void times_open(void)
{
	char path[4096];
	snprintf(path, sizeof(path), "%s%d", getenv("LOCK_TIMES"), getpid());
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0 || ftruncate(fd, SLOTS * sizeof(*slots)) < 0)
		err(1, "cannot make %s", path);
	slots = mmap(NULL, SLOTS * sizeof(*slots), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (slots == MAP_FAILED)
		err(1, "cannot map %s", path);
	close(fd);
}

static uint64_t times_now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static struct slot *times_slot(const pthread_mutex_t *mutex)
{
	return &slots[((uintptr_t)mutex * UINT64_C(0x9e3779b97f4a7c15) >> 32) % SLOTS];
}

static void times_begin(pthread_mutex_t *mutex, void *caller)
{
	if (!slots || held_count == HELD_MAX)
		return;
	times_slot(mutex)->takes++;
	atomic_store_explicit(&times_slot(mutex)->caller, (uintptr_t)caller, memory_order_relaxed);
	held[held_count].mutex = mutex;
	held[held_count++].since_ns = times_now_ns();
}

static void times_end(const pthread_mutex_t *mutex)
{
	for (unsigned i = 0; i < held_count; i++) {
		if (held[i].mutex != mutex)
			continue;
		times_slot(mutex)->held_ns += times_now_ns() - held[i].since_ns;
		held[i] = held[--held_count];
		return;
	}
}

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
	NEXT(pthread_mutex_lock);
	int r = next(mutex);
	times_begin(mutex, __builtin_return_address(0));
	return r;
}

int pthread_mutex_trylock(pthread_mutex_t *mutex)
{
	NEXT(pthread_mutex_trylock);
	int r = next(mutex);
	if (r == 0)
		times_begin(mutex, __builtin_return_address(0));
	return r;
}

int pthread_mutex_unlock(pthread_mutex_t *mutex)
{
	NEXT(pthread_mutex_unlock);
	times_end(mutex);
	return next(mutex);
}

#define WAIT(name, ...) \
	NEXT(name); \
	times_end(mutex); \
	int r = next(__VA_ARGS__); \
	times_begin(mutex, __builtin_return_address(0)); \
	return r

int pthread_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex)
{
	WAIT(pthread_cond_wait, cond, mutex);
}

int pthread_cond_timedwait(pthread_cond_t *cond, pthread_mutex_t *mutex, const struct timespec *until)
{
	WAIT(pthread_cond_timedwait, cond, mutex, until);
}

int pthread_cond_clockwait(pthread_cond_t *cond, pthread_mutex_t *mutex, clockid_t clock,
			   const struct timespec *until)
{
	WAIT(pthread_cond_clockwait, cond, mutex, clock, until);
}
