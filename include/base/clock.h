/* clock: times are nanoseconds in an int64_t, which spans the years 1678 to 2262. */
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)

/* Times outside the span are clamped to it. */
static inline int64_t clock_from_timespec(struct timespec time)
{
	const int64_t limit_s = INT64_MAX / NS_PER_S - 1;
	if (time.tv_sec > limit_s || time.tv_sec < -limit_s)
		return (time.tv_sec > 0 ? limit_s : -limit_s) * NS_PER_S;
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static inline struct timespec clock_to_timespec(int64_t time_ns)
{
	int64_t rest_ns = (time_ns % NS_PER_S + NS_PER_S) % NS_PER_S;
	return (struct timespec){.tv_sec = (time_ns - rest_ns) / NS_PER_S, .tv_nsec = rest_ns};
}

static inline int64_t clock_read_ns(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return clock_from_timespec(now);
}

static inline int64_t clock_wall_ns(void)
{
	return clock_read_ns(CLOCK_REALTIME);
}

static inline int64_t clock_steady_ns(void)
{
	return clock_read_ns(CLOCK_MONOTONIC);
}

/* Waits for `cond`, at most `limit_ns`, even if the wall clock is set back meanwhile. */
static inline void clock_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, int64_t limit_ns)
{
	struct timespec until = clock_to_timespec(clock_steady_ns() + limit_ns);
	pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &until);
}
