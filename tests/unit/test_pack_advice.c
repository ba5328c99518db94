#include "../../tiering/engine/files/pack_advice.h"

#include "base/clock.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define OPENS 2048

static void only_many_small_opens_in_a_short_time_earn_advice(void **state)
{
	static const struct {
		bool cold;
		uint64_t size_bytes;
		int64_t opens_per_s;
		const char *cause;
	} cases[] = {
		{false, 4096, 5000, "opens"}, {false, 110000, 1100, "opens"}, {true, 110000, 25, "requests"},
		{false, 110000, 900, NULL},   {true, 4096, 15, NULL},         {true, 300000, 5000, NULL},
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct pack_advice advice = {0};
		int64_t now_ns = NS_PER_S;
		for (unsigned opens = 0; opens < OPENS; opens++) {
			if (opens == OPENS / 2)
				assert_null(pack_advice_describe(&advice, NULL, now_ns));
			now_ns += NS_PER_S / cases[i].opens_per_s;
			pack_advice_note_open(&advice, cases[i].cold, cases[i].size_bytes, now_ns);
		}
		g_autoptr(json_t) given = pack_advice_describe(&advice, NULL, now_ns);
		assert_int_equal(
			g_strcmp0(json_string_value(json_object_get(given, "cause")), cases[i].cause), 0);
		assert_null(pack_advice_describe(&advice, NULL, now_ns + 3600 * NS_PER_S));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_many_small_opens_in_a_short_time_earn_advice)};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
