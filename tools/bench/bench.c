#include "bench.h"

#include "../client.h"
#include "base/units.h"
#include "data.h"
#include "loads.h"
#include "trial.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

#define DROP_CACHES "/proc/sys/vm/drop_caches"
#define THREADS_MAX 256
#define LABEL "MLPerf Storage shapes, scaled down; not MLPerf results"

struct settings {
	char **loads, *size, *access;
	int readers, epochs;
	gint64 files;
	gboolean no_compute, cached, keep, prepare, json;
	/* Worked out from those. */
	const char *directory;
	uint64_t size_bytes;
	enum access way;
};

static const char *const access_names[] = {"read", "mmap", "direct", NULL};

static void settings_clear(struct settings *settings)
{
	g_strfreev(settings->loads);
	g_free(settings->size);
	g_free(settings->access);
}

static const struct load *load_find(const char *name)
{
	for (size_t i = 0; i < bench_load_count; i++)
		if (g_ascii_strcasecmp(name, bench_loads[i].name) == 0)
			return &bench_loads[i];
	return NULL;
}

static int settings_check(struct settings *settings, GPtrArray *loads)
{
	struct error err;
	if (units_parse_size(settings->size ? settings->size : "2G", &settings->size_bytes, &err) < 0)
		return command_misused(&command_bench, "--size: %s", err.text);
	while (settings->access && g_ascii_strcasecmp(settings->access, access_names[settings->way]) != 0)
		if (!access_names[++settings->way])
			return command_misused(&command_bench, "--access is read, mmap or direct, not '%s'",
					       settings->access);
	if (settings->readers < 0 || settings->readers > THREADS_MAX || settings->epochs < 1 ||
	    settings->files < 0)
		return command_misused(&command_bench,
				       "--epochs and --files start at 1, and --readers is 1 to %d",
				       THREADS_MAX);

	g_autofree char *list = settings->loads ? g_strjoinv(",", settings->loads) : g_strdup("");
	g_auto(GStrv) names = g_strsplit(list, ",", -1);
	for (char **name = names; *name; name++) {
		if (!load_find(g_strstrip(*name)))
			return command_misused(&command_bench, "there is no load named '%s'", *name);
		g_ptr_array_add(loads, (void *)load_find(*name));
	}
	for (size_t i = 0; !*names && i < bench_load_count; i++)
		g_ptr_array_add(loads, (void *)&bench_loads[i]);
	if (!g_file_test(settings->directory, G_FILE_TEST_IS_DIR))
		return command_fail("%s is not a directory", settings->directory);
	return 0;
}

/* Names and attributes stay cached, as they do in training, except for the scan. */
static bool bench_drop_caches(const struct load *load)
{
	AUTO_CLOSE int fd = open(DROP_CACHES, O_WRONLY | O_CLOEXEC);
	if (fd >= 0)
		sync();
	return fd >= 0 && write(fd, load_is_scan(load) ? "3" : "1", 1) == 1;
}

static void bench_report(const struct settings *settings, const struct trial *trial, int epoch, bool dropped,
			 const struct outcome *outcome)
{
	const struct load *load = trial->load;
	uint64_t bytes = trial->samples * load->sample_bytes * (load->data ? 1 : trial->samples_per_file);
	double samples_per_s = (double)trial->samples / outcome->seconds;
	double mb_per_s = (double)bytes / 1e6 / outcome->seconds,
	       busy = outcome->compute_s / outcome->seconds;
	if (settings->json) {
		g_autoptr(json_t) row = json_pack(
			"{ss,si,ss,si,sI,sI,sI,sf,sf,sf,sf,sf,sf,so,sb,ss*}", "load", load->name, "epoch",
			epoch, "access", access_names[trial->access], "readers", trial->threads, "files",
			(json_int_t)trial->files, "samples", (json_int_t)trial->samples, "bytes",
			(json_int_t)bytes, "seconds", outcome->seconds, "samples_per_s", samples_per_s,
			"mb_per_s", mb_per_s, "p50_ms", outcome->p50_ms, "p99_ms", outcome->p99_ms, "max_ms",
			outcome->max_ms, "accelerator_utilisation",
			trial->computes ? json_real(busy) : json_null(), "page_cache_dropped", dropped,
			"note", load->batch ? LABEL : NULL);
		json_dumpf(row, stdout, JSON_REAL_PRECISION(6));
		putchar('\n');
	} else {
		g_autofree char *share =
			trial->computes ? g_strdup_printf("%.0f%%", 100 * busy) : g_strdup("-");
		printf("%-16s %5d %10.1f %8.1f %9.3f %9.3f %8.1f %6s\n", load->name, epoch, samples_per_s,
		       mb_per_s, outcome->p50_ms, outcome->p99_ms, outcome->max_ms, share);
	}
	fflush(stdout);
}

static int bench_epochs(struct settings *settings, struct trial *trial, struct error *err)
{
	for (int epoch = 1; epoch <= settings->epochs; epoch++) {
		struct outcome outcome;
		if (epoch > 1 && !trial->load->data) {
			TRY(data_remove(trial, err));
			TRY(data_prepare(trial, err));
		}
		if (!settings->cached && !bench_drop_caches(trial->load)) {
			command_say(
				"only root can drop the page cache, so these figures include what it holds");
			settings->cached = true;
		}
		TRY(trial_run(trial, &outcome, err));
		bench_report(settings, trial, epoch, !settings->cached, &outcome);
	}
	return 0;
}

static int bench_load(struct settings *settings, const struct load *load, struct error *err)
{
	bool reads = load->data && !load_is_scan(load);
	AUTO(trial_clear)
	struct trial trial = {
		.load = load,
		.threads = settings->readers ? (unsigned)settings->readers : load->threads,
		.access = !reads || (load_is_random(load) && settings->way == ACCESS_MMAP) ? ACCESS_READ
											   : settings->way,
		.computes = load->batch && !settings->no_compute,
	};
	if (settings->prepare && !load->data)
		return 0;
	TRY(trial_plan(&trial, settings->directory, settings->size_bytes, (uint64_t)settings->files, err));
	int made = data_prepare(&trial, err);
	int r = made < 0 || settings->prepare ? made : bench_epochs(settings, &trial, err);
	bool kept = !made || (made > 0 && load->data && (settings->keep || settings->prepare));
	int removed = kept ? 0 : data_remove(&trial, r < 0 ? NULL : err);
	return r < 0 ? r : removed;
}

static void bench_interrupt(int signal)
{
	bench_interrupted = true;
}

static int bench_run(char **arguments)
{
	AUTO(settings_clear) struct settings settings = {.epochs = 1};
	const GOptionArg text = G_OPTION_ARG_FILENAME, none = G_OPTION_ARG_NONE, number = G_OPTION_ARG_INT;
	const GOptionEntry options[] = {
		{"load", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &settings.loads,
		 "Run only these, separated by commas", "NAMES"},
		{"size", 0, 0, text, &settings.size, "How much data a load has (default: 2G)", "SIZE"},
		{"files", 0, 0, G_OPTION_ARG_INT64, &settings.files,
		 "How many files, instead of the load's own", "N"},
		{"readers", 0, 0, number, &settings.readers, "How many threads, instead of the load's own",
		 "N"},
		{"epochs", 0, 0, number, &settings.epochs, "How many passes, each in a new order", "N"},
		{"access", 0, 0, text, &settings.access, "How to read (default: read)", "read|mmap|direct"},
		{"no-compute", 0, 0, none, &settings.no_compute, "Read flat out, with no accelerator", NULL},
		{"cached", 0, 0, none, &settings.cached, "Do not drop the machine's page cache first", NULL},
		{"keep", 0, 0, none, &settings.keep, "Leave the data for later runs to use", NULL},
		{"prepare", 0, 0, none, &settings.prepare, "Only write the data, and keep it", NULL},
		{"json", 0, 0, none, &settings.json, "Print one JSON object a pass", NULL},
		{0},
	};
	g_auto(GStrv) paths = NULL;
	g_autoptr(GPtrArray) loads = g_ptr_array_new();
	STEP(command_parse(&command_bench, arguments, options, &paths));
	settings.directory = paths[0];
	STEP(settings_check(&settings, loads));

	/* A second signal ends it without cleaning up. */
	struct sigaction action = {.sa_handler = bench_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND};
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	if (!settings.json && !settings.prepare)
		printf(LABEL "\n%-16s %5s %10s %8s %9s %9s %8s %6s\n", "LOAD", "EPOCH", "SAMPLES/S", "MB/S",
		       "P50 MS", "P99 MS", "MAX MS", "ACCEL");
	struct error err;
	for (unsigned i = 0; i < loads->len; i++)
		if (bench_load(&settings, loads->pdata[i], &err) < 0)
			return command_fail("%s", err.text);
	return 0;
}

const struct command command_bench = {
	.name = "bench",
	.operands = "DIR",
	.summary = "Measure any directory with loads shaped like training",
	.details = "Loads with a simulated accelerator (ACCEL is its share of the time):\n"
		   "  unet3d           146.6 MB samples, one a file\n"
		   "  resnet50         114.7 kB samples, 1,251 a file\n"
		   "  cosmoflow        2.83 MB samples, one a file\n"
		   "  images           110 kB samples, one a file\n"
		   "Others:\n"
		   "  tiny             20,000 files of 4 kB\n"
		   "  random-4k        Random reads in 4 large files; also random-128k\n"
		   "  scan             readdir and stat of 100,000 files\n"
		   "  create           Creating 10,000 files of 4 kB\n"
		   "  checkpoint-save  One large file: write, fsync, rename; also checkpoint-load\n\n"
		   "Data is written under DIR/" BENCH_FOLDER ", and removed afterwards. As root,\n"
		   "each pass first drops the whole machine's page cache, which slows other jobs.",
	.run = bench_run,
};
