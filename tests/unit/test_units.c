#include "scratch.h"

#include "base/clock.h"
#include "base/units.h"

#include <math.h>

#define SEED 20240611
#define TIB (UINT64_C(1) << 40)

static void sizes_are_read_as_typed(void **state)
{
	static const struct {
		const char *text;
		uint64_t bytes;
	} cases[] = {
		{"0", 0},           {"12 bytes", 12},    {"4T", 4 * TIB},
		{"4 TB", 4 * TIB},  {" 4tib ", 4 * TIB}, {"4Ti", 4 * TIB},
		{"1.5G", 3U << 29}, {".5k", 512},        {"18446744073709551615", UINT64_MAX},
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		uint64_t bytes;
		assert_int_equal(units_parse_size(cases[i].text, &bytes, NULL), 0);
		assert_int_equal(bytes, cases[i].bytes);
	}
}

static void bad_amounts_are_named(void **state)
{
	static const char *const cases[] = {"",
					    "G",
					    "-1G",
					    "1,5G",
					    "1.2.3G",
					    "1e3",
					    "0x10",
					    "1.5",
					    "4 T B",
					    "4X",
					    "16E",
					    "nan",
					    "18446744073709551616",
					    "99999999999999999999999999999999999999999E",
					    "0%",
					    "100.1%",
					    "%",
					    "5%%",
					    "5G%"};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct amount amount;
		struct error err;
		assert_true(units_parse_amount(cases[i], &amount, &err) < 0);
		assert_mentions(err.text, cases[i]);
	}
	struct amount share;
	assert_int_equal(units_parse_amount("12.5 %", &share, NULL), 0);
	assert_true(share.percent == 12.5 && !share.bytes);
}

static void durations_need_units_in_falling_order(void **state)
{
	static const struct {
		const char *text;
		int64_t ms; /* -1: refused. */
	} cases[] = {
		{"0", 0},
		{"500ms", 500},
		{"10 MIN", 600000},
		{"1h30m", 5400000},
		{"1.5 hours", 5400000},
		{"3d", 259200000},
		{"", -1},
		{"30", -1},
		{"1h30", -1},
		{"1m1h", -1},
		{"-1s", -1},
		{"1y", -1},
		{"999999999999999999999w", -1},
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		int64_t ns = -NS_PER_MS;
		assert_int_equal(units_parse_duration(cases[i].text, &ns, NULL) < 0, cases[i].ms < 0);
		assert_int_equal(ns, cases[i].ms * NS_PER_MS);
	}
}

static void what_is_shown_reads_back_closely(void **state)
{
	assert_string_equal(units_size(1023).text, "1023 B");
	assert_string_equal(units_size((1 << 20) - 1).text, "1.0 MiB");
	assert_string_equal(units_size(UINT64_MAX).text, "16.0 EiB");
	assert_string_equal(units_duration(5401 * NS_PER_S).text, "1h30m");
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	for (int i = 0; i < 20000; i++) {
		uint64_t value = ((uint64_t)g_rand_int(random) << 32 | g_rand_int(random)) >>
				 g_rand_int_range(random, 3, 64);
		uint64_t bytes;
		assert_int_equal(units_parse_size(units_size(value).text, &bytes, NULL), 0);
		assert_true(fabs((double)bytes - (double)value) <= 0.051 * (double)value);
		int64_t ns;
		assert_int_equal(units_parse_duration(units_duration((int64_t)value).text, &ns, NULL), 0);
		assert_in_range(value - ns, 0, MAX(NS_PER_S, value / 24));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_are_read_as_typed),
		cmocka_unit_test(bad_amounts_are_named),
		cmocka_unit_test(durations_need_units_in_falling_order),
		cmocka_unit_test(what_is_shown_reads_back_closely),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
