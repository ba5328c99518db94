#include "scratch.h"

#include "base/clock.h"
#include "base/config_file.h"
#include "base/config_rules.h"
#include "base/glob.h"
#include "policy/rules.h"

#include <math.h>

#define HOUR_NS (3600 * NS_PER_S)

static struct error err;

static struct config *load(const char *text)
{
	unlink("t.ini");
	scratch_write("t.ini", text);
	AUTO_CONFIG struct config *config = config_new();
	if (config_load(config, "t.ini", &err) < 0 || config_check_rules(config, &err) < 0)
		return NULL;
	return g_steal_pointer(&config);
}

static void patterns_match_as_documented(void **state)
{
	static const struct {
		const char *pattern, *key;
		bool matches;
	} cases[] = {
		{"*.pt", "a.pt", true},
		{"*.pt", "runs/1/.a.pt", true},
		{"*.pt", "a.pth", false},
		{"*.pt", "A.PT", false},
		{"/*.pt", "runs/a.pt", false},
		{"runs/*.pt", "runs/a.pt", true},
		{"runs/*.pt", "runs/1/a.pt", false},
		{"runs/*.pt", "old/runs/a.pt", false},
		{"./runs//*.pt", "runs/a.pt", true},
		{"runs/**/*.pt", "runs/a.pt", true},
		{"runs/**/*.pt", "runs/1/2/a.pt", true},
		{"a/**/b/c", "a/b/x/b/c", true},
		{"runs/**", "runs", false},
		{"runs/**", "runs/a", true},
		{"tmp", "a/tmp/b/c", true},
		{"tmp", "a/tmp", true},
		{"tmp/", "a/tmp", false},
		{"tmp/", "a/tmp/b", true},
		{"tmp", "tmp2/a", false},
		{"**", "a", true},
		{"/", "a/b", true},
		{"*.{jpg,p{ng,pm}}", "d/a.ppm", true},
		{"{/a, b/c}", "b/c/d", true},
		{"a{,.bak}", "a", true},
		{"shard-[0-4]?", "shard-39", true},
		{"shard-[!0-4]?", "shard-39", false},
		{"\\{a\\}\\*", "{a}*", true},
		{"a?b",
		 "a\xff"
		 "b",
		 true},
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct glob *glob;
		assert_int_equal(glob_new(cases[i].pattern, &glob, &err), 0);
		if (glob_matches(glob, cases[i].key) != cases[i].matches)
			fail_msg("%s against %s", cases[i].pattern, cases[i].key);
		for (const char *at = cases[i].key; cases[i].matches && (at = strchr(at, '/')); at++) {
			g_autofree char *directory = g_strndup(cases[i].key, at - cases[i].key + 1);
			assert_true(glob_may_match_below(glob, directory));
		}
		glob_free(glob);
	}
}

static void a_walk_is_spared_other_trees_and_no_pattern_explodes(void **state)
{
	struct glob *glob;
	assert_int_equal(glob_new("sets/*/val", &glob, &err), 0);
	assert_false(glob_may_match_below(glob, "runs/"));
	assert_false(glob_may_match_below(glob, "sets/a/train/"));
	glob_free(glob);

	g_autoptr(GString) pattern = g_string_new(NULL);
	g_autoptr(GString) key = g_string_new(NULL);
	for (int i = 0; i < 100; i++) {
		g_string_append(pattern, "**/*a*a*/");
		g_string_append(key, "aaaa/aaaa/aaaa/");
	}
	assert_int_equal(glob_new(g_string_append(pattern, "b")->str, &glob, &err), 0);
	assert_false(glob_matches(glob, g_string_append(key, "c")->str));
	glob_free(glob);
}

static struct rule_result apply(const struct config *config, const char *key, uint64_t size_bytes,
				int64_t age_ns)
{
	struct rules *rules = rules_new(config);
	struct rule_result rule_result = rules_apply(rules, &(struct rule_subject){key, size_bytes, age_ns});
	rules_free(rules);
	return rule_result;
}

static void later_rules_win_setting_by_setting(void **state)
{
	AUTO_CONFIG struct config *config =
		load("[mount]\nprefetch = off\n[warm]\ncompress = auto\n"
		     "[rule all]\nmatch = d/\npriority = -3\npin = hot\nstorage_class = glacier_ir\n"
		     "[Rule big]\nmin_size = 1M\nmax_size = 2M\npriority = +7\nnever = Hot\ncompress = no\n"
		     "[rule old]\nmin_age = 1h\npin = hot\nwriteback_delay = never\nprefetch = yes\n");
	assert_non_null(config);
	struct rule_result none = apply(config, "f", 0, -HOUR_NS);
	assert_true(none.settings.compress == COMPRESS_AUTO && !none.settings.prefetch);
	assert_int_equal(none.settings.writeback_delay_ns, 3 * NS_PER_S);
	assert_int_equal(rule_result_pin(&none), TIER_COLD);

	struct rule_result big = apply(config, "d/f", 1 << 20, HOUR_NS - 1);
	assert_int_equal(big.settings.priority, 7);
	assert_int_equal(big.from[RULE_STORAGE_CLASS], 0);
	assert_string_equal(big.settings.storage_class, "GLACIER_IR");
	assert_true(rule_result_pin(&big) == TIER_COLD && !rule_result_allows(&big, TIER_HOT));
	assert_int_equal(big.settings.compress, COMPRESS_OFF);

	struct rule_result old = apply(config, "d/f", 2 << 20, HOUR_NS);
	assert_true(rule_result_pin(&old) == TIER_HOT && rule_result_allows(&old, TIER_HOT) &&
		    old.settings.prefetch);
	assert_true(old.settings.writeback_delay_ns == CONFIG_NEVER_NS);
	assert_int_equal(apply(config, "d/f", (2 << 20) + 1, 0).settings.priority, -3);
}

static void bad_rules_are_refused_with_their_line(void **state)
{
	static const char *const cases[][2] = {
		{"[rule]\n", "t.ini:1: '' is no name"},
		{"[rule a.b]\n", "t.ini:1: 'a.b' is no name"},
		{"[rule a]\n[rule A]\n", "t.ini:2: there is already a rule a, at t.ini:1"},
		{"\n[rule a]\npin = hot\n", "t.ini:2: rule a does not say which files"},
		{"[rule a]\nmatch = x\n", "t.ini:1: rule a sets nothing"},
		{"[rule a]\nmatch = x\nmatch = y\n", "t.ini:3: rule.match was already set on line 2"},
		{"[rule a]\nmatch = *.{a\n", "t.ini:2: rule.a.match: a '{' has no partner"},
		{"[rule a]\nmatch = ../x\n", "t.ini:2: rule.a.match: a pattern starts at the mount's root"},
		{"[rule a]\nmatch = {a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}\n", "over 64 alternatives"},
		{"[rule a]\nmatch = *.jpg, *.png\n", "t.ini:2: rule.a.match: this is one pattern"},
		{"[rule a]\nmatch = *.jpg,*.png\n", "this is one pattern"},
		{"[rule a]\nmatch = *.jpg *.png\n", "this is one pattern"},
		{"[rule a]\nmatch = runs\\old\n", "write / between names"},
		{"[rule a]\nmatch = runs/**.pt\n", "write **/*"},
		{"[rule a]\npriorty = 1\n",
		 "t.ini:2: unknown key 'priorty' in [rule]; the nearest is 'priority'"},
		{"[rule a]\npriority = 101\n", "from -100 to 100"},
		{"[rule a]\nnever = cold\n", "writeback_delay = never"},
		{"[rule a]\nnever = ,\n", "is not hot, warm"},
		{"[rule a]\nmatch = x\npin = hot\nnever = hot\n", "t.ini:1: rule a pins files to a tier"},
		{"[rule a]\nmin_size = 2M\nmax_size = 1M\npin = hot\n", "matches nothing"},
		{"[limits]\nlow_watermark = 80\n", "t.ini:2: limits.low_watermark: '80' is not a share"},
		{"[limits]\nhigh_watermark = 70%\nlow_watermark = 80%\n",
		 "t.ini:3: limits.low_watermark is above"},
		{"[limits]\nmigration_bandwidth = 1G/h\n", "is not bytes a second"},
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		assert_null(load(cases[i][0]));
		assert_mentions(err.text, cases[i][1]);
	}
}

static void priority_comes_before_heat(void **state)
{
	assert_true(rules_displaces(1, INFINITY, 0, 1));
	assert_false(rules_displaces(0, 1, 1, INFINITY));
	assert_true(rules_displaces(1, 1, 1, 3));
	assert_false(rules_displaces(1, 1, 1, 1.5));
	assert_true(rules_leaves_first(-1, 1, 0, INFINITY));
	assert_true(rules_leaves_first(0, 2, 0, 1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(patterns_match_as_documented),
		cmocka_unit_test(a_walk_is_spared_other_trees_and_no_pattern_explodes),
		SCRATCH_TEST(later_rules_win_setting_by_setting),
		SCRATCH_TEST(bad_rules_are_refused_with_their_line),
		cmocka_unit_test(priority_comes_before_heat),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
