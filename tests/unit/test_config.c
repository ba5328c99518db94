#include "scratch.h"

#include "base/clock.h"
#include "base/config.h"
#include "base/config_drives.h"
#include "base/config_file.h"
#include "base/machine.h"

#define SEED 7
#define TIERS "[hot]\npath = /h\n[cold]\npath = /c\n"
#define BUCKET "[hot]\npath = /h\n[cold]\npath = s3://b/p\n"

static struct error err;

static struct config *load_bytes(const char *text, size_t bytes)
{
	unlink("t.ini");
	assert_true(g_file_set_contents("t.ini", text, bytes, NULL));
	AUTO_CONFIG struct config *config = config_new();
	return config_load(config, "t.ini", &err) < 0 || config_finish(config, &err) < 0
		       ? NULL
		       : g_steal_pointer(&config);
}

static struct config *load(const char *text)
{
	return load_bytes(text, strlen(text));
}

static char *exported(const struct config *config)
{
	assert_non_null(config);
	g_auto(GStrv) lines = config_export(config);
	GString *text = g_string_new(NULL);
	for (char **line = lines; *line; line++)
		if (**line != '@')
			g_string_append_printf(text, "%s%s", text->len ? "\n" : "", *line);
	return g_string_free(text, FALSE);
}

static void defaults_are_as_documented(void **state)
{
	AUTO_CONFIG struct config *config = load(TIERS);
	assert_string_equal(config->index_path, "/h/index");
	assert_string_equal(config->log_path, "/h/index/tierfs.log");
	assert_null(config->local[TIER_WARM].paths[0]);
	assert_true(config->local[TIER_HOT].capacities[0].percent == 90);
	assert_int_equal(config->memory_bytes, machine_default_memory_bytes(machine_here()));
	assert_int_equal(config->cold.connections,
			 machine_sizing(g_get_num_processors(), config->memory_bytes).directory_connections);
	assert_int_equal(config->writeback_delay_ns, 3 * NS_PER_S);
	assert_int_equal(config->cold.file_mode, 0644);
	assert_true(config->passthrough && config->io_uring && config->scan && !config->read_only);
}

static void refusals_name_line_and_cause(void **state)
{
	static const char *const cases[][2] = {
		{"[hot]\ncapcity = 1G\n",
		 "t.ini:2: unknown key 'capcity' in [hot]; the nearest is 'capacity'"},
		{"[hot]\npath =\xc2\xa0/a, /b\n", "t.ini:2: the line has a no-break space"},
		{"[hot]\nmemory = 1G\n", "'memory' in [mount]"},
		{"\r\n\r\n[wram]\r\n", "t.ini:3: unknown section [wram]; the nearest is [warm]"},
		{"[rules logs]\n", "unknown section [rules logs]; the nearest is [rule]"},
		{"path = /h\n", "t.ini:1: 'path' is in no section"},
		{"[hot\n", "t.ini:1: "},
		{"[hot]\npath /h\n", "t.ini:2: expected"},
		{"[hot]\npath = ; none\n", "t.ini:2: hot.path: the value is empty"},
		{"[hot]\npath = \"/h\n", "same quote"},
		{"[hot]\npath = ~/h\n", "full path"},
		{"[cold]\npath = /a\nPATH = /b\n", "t.ini:3: cold.path was already set on line 2"},
		{"[hot]\npath = /a\ncapacity = 1G\ncapacity = 2G\n", "t.ini:4: hot.capacity was already set"},
		{"[hot]\npath = /a\npath =\n", "t.ini:3: hot.path: the value is empty"},
		{"[hot]\npath = /a:1T, /b:2T\n", "t.ini:2: hot.path ends in ':2T'"},
		{"[hot]\ncapacity = 1,5T\n", "write it like 1.5T"},
		{"[hot]\ncapacity = 1G,\n", "t.ini:2: hot.capacity"},
		{"[hot]\npath = /0 /1 /2 /3 /4 /5 /6 /7 /8 /9 /a /b /c /d /e /f /g\n", "at most 16 drives"},
		{TIERS "[warm]\npath = /a, /b, /c\ncapacity = 1G, 2G\n",
		 "t.ini:7: warm.capacity has 2 sizes for 3"},
		{"[hot]\ncapacity = 90\n", "90 B is too small"},
		{"[mount]\nmemory = 63M\n", "at least 64.0 MiB"},
		{"[mount]\ndiscard_unflushed = true\n", "command line"},
		{TIERS "region = x\n", "t.ini:5: cold.region is only for S3"},
		{TIERS "[warm]\ncapacity = 1G\n", "t.ini:6: warm.capacity"},
		{BUCKET "[mount]\nlocal_only = yes\n", "local-only"},
		{BUCKET "addressing = dns\n", "auto, path, virtual"},
		{BUCKET "file_mode = 0999\n", "octal"},
		{BUCKET "endpoint = https://me:SECRET@host\n", "credentials"},
		{BUCKET "secret_key = SECRET\n", "unknown key"},
		{"[cold]\npath = s3://me:SECRET@b\n", "bucket name"},
		{"[cold]\npath = s3://arn:aws:s3:us-east-1:1:accesspoint/a\n", "alias"},
		{"[cold]\npath = gs://b\n", "s3://BUCKET"},
		{"", "no hot tier"},
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		assert_null(load(cases[i][0]));
		assert_mentions(err.text, cases[i][1]);
		assert_null(strstr(err.text, "SECRET"));
	}
	assert_null(load_bytes("\xff\xfe[\0h\0", 6));
	assert_mentions(err.text, "UTF-8");
	assert_null(load_bytes("[hot]\r\n\r\n\0", 10));
	assert_mentions(err.text, "t.ini:3: this is not plain text");
}

static void a_refused_value_changes_nothing(void **state)
{
	AUTO_CONFIG struct config *config = load(TIERS);
	assert_int_equal(config_set(config, "mount.stall_timeout", "1ms", &err), -ERANGE);
	assert_int_equal(config->stall_ns, 10 * NS_PER_S);
}

static void long_lines_are_whole_or_refused(void **state)
{
	g_autofree char *name = g_strnfill(4000, 'x');
	g_autofree char *text = g_strdup_printf("; %s%s\n" TIERS "[warm]\npath = /%s", name, name, name);
	AUTO_CONFIG struct config *config = load(text);
	assert_string_equal(config->local[TIER_WARM].paths[0] + 1, name);
	g_autofree char *endless = g_strnfill(20000, '#');
	assert_null(load(endless));
	assert_mentions(err.text, "t.ini:1: the line is over");
	assert_int_equal(config_load(config, "/dev/zero", &err), -EFBIG);
}

static void a_worker_sees_the_same_settings(void **state)
{
	assert_int_equal(mkdir("etc", 0700), 0);
	scratch_write("etc/t.ini",
		      "[hot]\npath = 'a=b #1/' # quoted\ncapacity = 1G\n[cold]\npath = S3://b/p\n");
	AUTO_CONFIG struct config *first = config_new();
	assert_int_equal(config_load(first, "etc/t.ini", &err), 0);
	assert_int_equal(config_set(first, "hot.capacity", "2G", &err), 0);
	assert_int_equal(config_set(first, "hot.capacity", "much", &err), -EINVAL);
	assert_int_equal(config_set(first, "warm.path", "w\n\xff", &err), 0);
	g_auto(GStrv) lines = config_export(first);
	assert_int_equal(chdir("/"), 0);
	AUTO_CONFIG struct config *second = config_new();
	assert_int_equal(config_import(second, lines, &err), 0);
	assert_true(g_str_has_suffix(second->local[TIER_HOT].paths[0], "/etc/a=b #1"));
	assert_string_equal(second->local[TIER_WARM].paths[0], first->local[TIER_WARM].paths[0]);
	assert_int_equal(second->local[TIER_HOT].capacities[0].bytes, 2ULL << 30);
	assert_true(config_cold_is_s3(second));
}

static void drives_are_listed_in_any_way(void **state)
{
	static const char *const lists[] = {
		"path = /a, /b c,/d\ncapacity = 1G, 2 GB,50%",
		"path = /a /b c\t/d ; three\ncapacity = 1G,2G\ncapacity = 50%",
		"path = /a\r\ncapacity = 1G\r\nPATH = '/b c'\r\ncapacity = 2G\r\npath: /d/\r\ncapacity = "
		"50%\r\n",
	};
	for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
		g_autofree char *text = g_strconcat("[cold]\npath = /c\n[hot]\n", lists[i], NULL);
		AUTO_CONFIG struct config *first = load(text);
		assert_non_null(first);
		g_auto(GStrv) lines = config_export(first);
		AUTO_CONFIG struct config *config = config_new();
		assert_int_equal(config_import(config, lines, &err), 0);
		const struct config_local *hot = &config->local[TIER_HOT];
		assert_int_equal(hot->drives, 3);
		assert_string_equal(hot->paths[1], "/b c");
		assert_string_equal(hot->paths[2], "/d");
		assert_true(hot->capacities[1].bytes == 2ULL << 30 && hot->capacities[2].percent == 50);
		assert_int_equal(config_add_drive(config, TIER_HOT, "/x, /y", true, &err), 0);
		assert_int_equal(hot->drives, 1);
	}
	AUTO_CONFIG struct config *quoted = load("[cold]\npath = /c\n[hot]\npath = \"/a, /b\"");
	assert_string_equal(quoted->local[TIER_HOT].paths[0], "/a, /b");
}

static void capacities_count_a_disk_once(void **state)
{
	static const struct {
		const char *capacity;
		struct config_disk disks[TIER_DRIVES_MAX];
		uint64_t bytes[3];
	} cases[] = {
		{"90%", {{1, 100000}, {2, 200000}, {3, 0}}, {90000, 180000, 0}},
		{"50%", {{1, 100000}, {1, 100000}, {3, 100000}}, {25000, 25000, 50000}},
		{"40000", {{1, 100000}, {2, 200000}, {2, 200000}}, {13333, 13333, 13334}},
		{"40000", {{1, 100000}, {2, 300000}, {3, 0}}, {10000, 30000, 0}},
		{"10000, 20000, 10%", {{1, 100000}, {1, 100000}, {1, 100000}}, {10000, 20000, 10000}},
		{"90000, 90000, 500000", {{1, 100000}, {1, 100000}, {2, 100000}}, {45000, 45000, 500000}},
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *text = g_strconcat(
			"[cold]\npath = /c\n[hot]\npath = /1 /2 /3\ncapacity = ", cases[i].capacity, NULL);
		AUTO_CONFIG struct config *config = load(text);
		uint64_t bytes[TIER_DRIVES_MAX];
		config_capacities(&config->local[TIER_HOT], cases[i].disks, bytes);
		for (int drive = 0; drive < 3; drive++)
			assert_int_equal(bytes[drive], cases[i].bytes[drive]);
	}
}

static void layout_never_changes_the_meaning(void **state)
{
	static const char *const settings[][3] = {{"mount", "local_only", "true"},
						  {"hot", "path", "/h;x#y z"},
						  {"hot", "capacity", "4 TB"},
						  {"cold", "path", "/c:d"}};
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	for (int round = 0; round < 500; round++) {
		const char *end = PICK(random, "\n", "\r\n", "\r");
		g_autoptr(GString) text = g_string_new(PICK(random, "", "\xef\xbb\xbf"));
		for (size_t i = 0; i < G_N_ELEMENTS(settings); i++) {
			char *(*recase)(const char *, gssize) =
				g_rand_boolean(random) ? g_ascii_strup : g_ascii_strdown;
			g_autofree char *section = recase(settings[i][0], -1);
			g_autofree char *key = recase(settings[i][1], -1);
			const char *quote = PICK(random, "", "\"", "'");
			g_string_append_printf(text, "%s%s%s]%s%s%s", PICK(random, "[", "  [", "[ "), section,
					       PICK(random, "", " "), end,
					       PICK(random, "", " \t", "# a = b", "; [x]"), end);
			g_string_append_printf(text, "%s%s%s%s%s%s%s%s", PICK(random, "", "\t"), key,
					       PICK(random, "=", " = ", ": "), quote, settings[i][2], quote,
					       PICK(random, "", "  ", " ; why", "\t# why"), end);
		}
		AUTO_CONFIG struct config *config = load(text->str);
		g_autofree char *lines = exported(config);
		assert_string_equal(
			lines, "mount.local_only=true\nhot.path=/h;x#y z\nhot.capacity=4 TB\ncold.path=/c:d");
	}
}

static void a_damaged_file_is_refused_or_can_be_handed_on(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	unsigned accepted = 0;
	for (int round = 0; round < 3000; round++) {
		char text[] = BUCKET
			"endpoint = http://h:1\nuid = 5\noutage = 1h3m\n[mount]\nmemory = '1.5G' ; x\n";
		for (int n = g_rand_int_range(random, 1, 3); n; n--)
			text[g_rand_int_range(random, 0, sizeof(text) - 1)] = (char)g_rand_int(random);
		*err.text = '\0';
		AUTO_CONFIG struct config *config = load_bytes(text, sizeof(text) - 1);
		if (!config) {
			assert_true(*err.text);
			continue;
		}
		accepted++;
		g_auto(GStrv) lines = config_export(config);
		AUTO_CONFIG struct config *again = config_new();
		assert_int_equal(config_import(again, lines, &err), 0);
		g_autofree char *before = exported(config);
		g_autofree char *after = exported(again);
		assert_string_equal(before, after);
	}
	assert_in_range(accepted, 1, 1500);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCRATCH_TEST(defaults_are_as_documented),
		SCRATCH_TEST(refusals_name_line_and_cause),
		SCRATCH_TEST(a_refused_value_changes_nothing),
		SCRATCH_TEST(long_lines_are_whole_or_refused),
		SCRATCH_TEST(a_worker_sees_the_same_settings),
		SCRATCH_TEST(drives_are_listed_in_any_way),
		SCRATCH_TEST(capacities_count_a_disk_once),
		SCRATCH_TEST(layout_never_changes_the_meaning),
		SCRATCH_TEST(a_damaged_file_is_refused_or_can_be_handed_on),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
