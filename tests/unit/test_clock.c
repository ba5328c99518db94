#include "base/clock.h"

#include "scratch.h"

#include <sys/syscall.h>

/* The wall clock reads 5 s ahead of the kernel's, as if it were set back just after each look at it. */
int clock_gettime(clockid_t clock, struct timespec *ret)
{
	int r = (int)syscall(SYS_clock_gettime, clock, ret);
	ret->tv_sec += clock == CLOCK_REALTIME ? 5 : 0;
	return r;
}

static void setting_the_clock_back_prolongs_no_wait(void **state)
{
	pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	pthread_cond_t never = PTHREAD_COND_INITIALIZER;
	LOCKED(&mutex);
	int64_t began_ns = clock_steady_ns();
	clock_wait(&never, &mutex, 10 * NS_PER_MS);
	assert_in_range(clock_steady_ns() - began_ns, 10 * NS_PER_MS, 4 * NS_PER_S);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(setting_the_clock_back_prolongs_no_wait),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
