/* The fuzz targets, on seeded damage to their samples. */
#include "scratch.h"

#include "../fuzz/targets.h"

#define SEED 11
#define ROUNDS 2000

static void damage(GRand *random, GString *text)
{
	static const char sharp[] = "<>/&;%+\"'\\[]=:#\r\n -9\xff";
	int at = g_rand_int_range(random, 0, (int)text->len + 1);
	int span = g_rand_int_range(random, 0, MIN((int)text->len - at, 40) + 1);
	g_autoptr(GString) piece = g_string_new_len(text->str + at, span);
	switch (g_rand_int_range(random, 0, 4)) {
	case 0:
		g_string_erase(text, at, span);
		break;
	case 1:
		for (int copies = g_rand_int_range(random, 1, 30); copies; copies--)
			g_string_insert_len(text, at, piece->str, span);
		break;
	case 2:
		g_string_insert_c(text, at, sharp[g_rand_int_range(random, 0, sizeof(sharp))]);
		break;
	default:
		g_string_insert_c(g_string_erase(text, at, MIN(span, 1)), at, (char)g_rand_int(random));
	}
}

static void properties_survive_damage(void **state)
{
	const struct target *target = *state;
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	unsigned outcomes[2] = {0};
	for (size_t i = 0; i < TARGET_SAMPLES_MAX && target->samples[i]; i++) {
		g_autoptr(GString) text = g_string_new(target->samples[i]);
		assert_true(target->check(text));
		for (unsigned round = 0; round < ROUNDS; round++) {
			g_string_assign(text, target->samples[i]);
			for (int blows = g_rand_int_range(random, 1, 4); blows; blows--)
				damage(random, text);
			outcomes[target->check(text)]++;
		}
	}
	/* Damage that is always refused, or never, tests little. */
	assert_true(outcomes[false] > 10 && outcomes[true] > 10);
}

static void no_start_of_a_reply_passes_for_the_whole(void **state)
{
	for (const struct target *target = targets; target < targets + G_N_ELEMENTS(targets); target++) {
		if (target->check != target_listing && target->check != target_keys)
			continue;
		for (size_t i = 0; i < TARGET_SAMPLES_MAX && target->samples[i]; i++) {
			g_autoptr(GString) text = g_string_new(target->samples[i]);
			while (text->len)
				assert_false(target->check(g_string_truncate(text, text->len - 1)));
		}
	}
}

int main(void)
{
	struct CMUnitTest tests[G_N_ELEMENTS(targets) + 1] = {
		cmocka_unit_test(no_start_of_a_reply_passes_for_the_whole)};
	for (size_t i = 0; i < G_N_ELEMENTS(targets); i++)
		tests[i + 1] = (struct CMUnitTest){targets[i].name, properties_survive_damage,
						   .initial_state = (void *)&targets[i]};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
