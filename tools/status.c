/* tierfs status. The mount's texts come escaped, so they are printed as they are. */
#include "status.h"

#include "client.h"

#include "base/clock.h"
#include "base/units.h"
#include "fs/protocol.h"

#include <stdio.h>

#define LABEL "%-11s"
#define TIER_ROW "%-4s %10s %10s %10s %11s %10s %10s %10s\n"

static struct units_text size_of(const json_t *object, const char *field)
{
	return units_size(client_number(object, field));
}

static struct units_text count_of(const json_t *object, const char *field)
{
	struct units_text out;
	snprintf(out.text, sizeof(out.text), "%lld", client_number(object, field));
	return out;
}

static void print_daemon(const json_t *status)
{
	printf(LABEL "%s%s%s\n", "Mount", client_text(status, "mountpoint"),
	       client_flag(status, "read_only") ? ", read-only" : "",
	       client_flag(status, "local_only") ? ", local-only" : "");
	long long restarts = client_number(status, "restarts");
	printf(LABEL "tierfs %s, worker %lld, supervisor %lld, %lld restart%s\n", "Daemon",
	       client_text(status, "version"), client_number(status, "pid"),
	       client_number(status, "supervisor_pid"), restarts, command_plural(restarts));
	if (client_flag(status, "old_program"))
		printf(LABEL "the installed program fails to start, so the old one runs; see the log\n", "");
	printf(LABEL "passthrough %s, %lld open, %s of buffers\n", "Data path",
	       client_flag(status, "passthrough") ? "on" : "off", client_number(status, "open_handles"),
	       size_of(status, "buffer_bytes").text);
	if (*client_text(status, "passthrough_off_reason"))
		printf(LABEL "no passthrough: %s\n", "", client_text(status, "passthrough_off_reason"));
}

static void print_contents(const json_t *status)
{
	long long files = client_number(status, "files"), directories = client_number(status, "directories");
	printf(LABEL "%s in %lld file%s and %lld director%s\n", "Contents", size_of(status, "bytes").text,
	       files, command_plural(files), directories, directories == 1 ? "y" : "ies");
	long long unlisted = client_number(status, "unlisted_directories");
	if (unlisted)
		printf(LABEL "so far: %lld director%s not listed yet%s\n", "", unlisted,
		       unlisted == 1 ? "y is" : "ies are",
		       client_flag(status, "scanning") ? " (scanning)" : "");
	const json_t *ratio = json_object_get(status, "hit_ratio");
	const json_t *byte_ratio = json_object_get(status, "byte_hit_ratio");
	printf(LABEL, "Hit ratio");
	if (json_is_number(byte_ratio))
		printf("%.1f%% of bytes%s", 100 * json_number_value(byte_ratio),
		       json_is_number(ratio) ? " and " : "");
	if (json_is_number(ratio))
		printf("%.1f%% of opens", 100 * json_number_value(ratio));
	puts(json_is_number(ratio) || json_is_number(byte_ratio) ? " were served from flash"
								 : "no opens yet");
}

static void print_ahead(const json_t *status)
{
	const json_t *prefetch = json_object_get(status, "prefetch"),
		     *plans = json_object_get(status, "plans");
	long long files = client_number(prefetch, "files"), active = client_number(plans, "active"),
		  opens = client_number(plans, "opens"), reads = client_number(plans, "range_reads"),
		  skipped = client_number(plans, "skipped_paths");
	if (files)
		printf(LABEL "%s in %lld file%s, %lld of them read since\n", "Prefetched",
		       size_of(prefetch, "bytes").text, files, command_plural(files),
		       client_number(prefetch, "hits"));
	if (active || opens || reads || skipped)
		printf(LABEL "%lld active, %lld %s%s followed one, %lld path%s skipped\n", "Plans", active,
		       opens + reads, reads ? "read" : "open", command_plural(opens + reads), skipped,
		       command_plural(skipped));
}

static void print_write_back(const json_t *status)
{
	long long files = client_number(status, "unflushed_files"),
		  changes = client_number(status, "queued_changes");
	if (!files && !changes) {
		printf(LABEL "nothing\n", "Unflushed");
		return;
	}
	printf(LABEL "%s in %lld file%s, %lld change%s queued, oldest %s\n", "Unflushed",
	       size_of(status, "unflushed_bytes").text, files, command_plural(files), changes,
	       command_plural(changes),
	       units_duration(MIN(client_number(status, "unflushed_age_s"), INT32_MAX) * NS_PER_S).text);
}

static void print_view(const json_t *status)
{
	if (json_is_number(json_object_get(status, "view_age_s")))
		printf(LABEL "listings in use are up to %s old; the bound is %s\n", "View",
		       units_duration(MIN(client_number(status, "view_age_s"), INT32_MAX) * NS_PER_S).text,
		       units_duration(MIN(client_number(status, "view_bound_s"), INT32_MAX) * NS_PER_S).text);
}

static void print_list(const json_t *status, const char *field)
{
	size_t i;
	const json_t *item;
	json_array_foreach (json_object_get(status, field), i, item) {
		if (json_is_string(item))
			printf("  %s\n", json_string_value(item));
	}
}

static void print_refusals(const json_t *status)
{
	size_t i;
	const json_t *item;
	long long held = client_number(status, "held_count"),
		  refusing = client_number(status, "refusing_count"),
		  undone = client_number(status, "undone_count");
	if (held)
		printf(LABEL "%lld change%s behind an upload that is stuck or huge\n", "Held up", held,
		       command_plural(held));
	json_array_foreach (json_object_get(status, "held"), i, item) {
		printf("  %s waits for %s\n", client_text(item, "path"), client_text(item, "waits_for"));
	}
	if (refusing)
		printf(LABEL "changes fail at once in %lld director%s; once you have access, run 'tierfs "
			     "refresh'\n",
		       "Refused", refusing, refusing == 1 ? "y" : "ies");
	print_list(status, "refusing");
	if (undone)
		printf(LABEL "%lld change%s that the cold tier refused\n", "Undone", undone,
		       command_plural(undone));
	print_list(status, "recent_undone");
}

static void print_trouble(const json_t *status)
{
	size_t i;
	const json_t *item;
	long long failing = client_number(status, "failing_count"),
		  conflicts = client_number(status, "conflicts");
	if (failing)
		printf(LABEL "%lld change%s cannot be written back, and will be retried\n", "Failing",
		       failing, command_plural(failing));
	json_array_foreach (json_object_get(status, "failing"), i, item) {
		long long attempts = client_number(item, "attempts");
		printf("  %s (%lld attempt%s)\n    %s\n", client_text(item, "path"), attempts,
		       command_plural(attempts), client_text(item, "error"));
		if (*client_text(item, "remedy"))
			printf("    Way out: %s\n", client_text(item, "remedy"));
	}
	print_refusals(status);
	if (conflicts)
		printf(LABEL "%lld file%s changed both here and outside; both versions are kept\n",
		       "Conflicts", conflicts, command_plural(conflicts));
	print_list(status, "recent_conflicts");
}

static void print_damage(const json_t *status)
{
	if (client_flag(status, "index_damaged"))
		puts("\nThe index is DAMAGED. Flush, unmount, and run 'tierfs recover'.");
	if (client_number(status, "scrub_damaged"))
		printf("\nDamaged copies found by scrubbing: %lld, of which repaired: %lld. The log names "
		       "them.\n",
		       client_number(status, "scrub_damaged"), client_number(status, "scrub_repaired"));
}

static void print_features(json_t *features, bool supported)
{
	const char *name, *lead = supported ? "      the server supports " : "      the server lacks ";
	json_t *answer;
	bool any = false;
	json_object_foreach (features, name, answer) {
		if (json_is_true(answer) == supported) {
			printf("%s%s", any ? ", " : lead, name);
			any = true;
		}
	}
	if (any)
		putchar('\n');
}

static void print_server(const json_t *tier)
{
	const json_t *server = json_object_get(tier, "server");
	print_features(json_object_get(server, "features"), true);
	print_features(json_object_get(server, "features"), false);
	if (client_number(server, "parts_max"))
		printf("      it takes at most %lld parts\n", client_number(server, "parts_max"));
	if (*client_text(server, "probe_error"))
		printf("      its probe did not finish: %s\n", client_text(server, "probe_error"));
	if (client_number(server, "request_limit"))
		printf("      it is throttling, so at most %lld requests go at once\n",
		       client_number(server, "request_limit"));
}

static void print_state(const char *tier, const json_t *object)
{
	printf("%-4s  %-7s  %s", tier,
	       !client_flag(object, "healthy")  ? "FAILING"
	       : client_flag(object, "drained") ? "drained"
	       : client_flag(object, "full")    ? "FULL"
						: "healthy",
	       client_text(object, "path"));
}

static void print_error(const json_t *object)
{
	if (*client_text(object, "error"))
		printf("      %s\n", client_text(object, "error"));
}

/* Returns whether the tier is more than one drive in use, and has had its lines. */
static bool print_drives(const json_t *tier)
{
	size_t i;
	const json_t *drive, *drives = json_object_get(tier, "drives");
	if (json_array_size(drives) < 2 && !client_flag(json_array_get(drives, 0), "drained"))
		return false;
	json_array_foreach (drives, i, drive) {
		long long files = client_number(drive, "files");
		print_state(client_text(tier, "name"), drive);
		printf(" (%s of %s, %lld file%s%s)\n", size_of(drive, "used_bytes").text,
		       size_of(drive, "capacity_bytes").text, files, command_plural(files),
		       client_flag(drive, "holds_index") ? "; the index's disk" : "");
		print_error(drive);
	}
	return true;
}

static void print_tiers(const json_t *tiers)
{
	size_t i;
	const json_t *tier;
	printf("\n" TIER_ROW, "TIER", "USED", "CAPACITY", "FILES", "OPENS", "SERVED", "READ", "WRITTEN");
	json_array_foreach (tiers, i, tier) {
		printf(TIER_ROW, client_text(tier, "name"), size_of(tier, "used_bytes").text,
		       client_number(tier, "capacity_bytes") ? size_of(tier, "capacity_bytes").text : "-",
		       count_of(tier, "files").text, count_of(tier, "opens").text,
		       size_of(tier, "served_bytes").text, size_of(tier, "read_bytes").text,
		       size_of(tier, "written_bytes").text);
	}
	putchar('\n');
	json_array_foreach (tiers, i, tier) {
		if (!print_drives(tier)) {
			print_state(client_text(tier, "name"), tier);
			long long requests = client_number(tier, "requests");
			if (requests)
				printf(" (%lld request%s)", requests, command_plural(requests));
			putchar('\n');
			print_error(tier);
		}
		long long compressed = client_number(tier, "compressed_files");
		if (compressed)
			printf("      compression saves %s of the %s in %lld file%s\n",
			       size_of(tier, "saved_bytes").text,
			       size_of(tier, "compressed_plain_bytes").text, compressed,
			       command_plural(compressed));
		print_server(tier);
	}
}

static void print_shared(const json_t *shared)
{
	if (!shared)
		return;
	printf("\n" LABEL "%s, %s, %s\n", "Shared", client_text(shared, "path"),
	       size_of(shared, "capacity_bytes").text,
	       client_flag(shared, "healthy") ? "healthy" : "FAILING");
	printf(LABEL "%s read from it, %s stored, %s evicted\n", "", size_of(shared, "read_bytes").text,
	       size_of(shared, "written_bytes").text, size_of(shared, "evicted_bytes").text);
	long long damaged = client_number(shared, "damaged");
	if (damaged)
		printf(LABEL "%lld damaged chunk%s fetched again\n", "", damaged, command_plural(damaged));
	if (*client_text(shared, "error"))
		printf(LABEL "%s\n", "", client_text(shared, "error"));
	print_server(shared);
}

static int status_run(char **arguments)
{
	gboolean json = FALSE;
	const GOptionEntry options[] = {
		{"json", 0, 0, G_OPTION_ARG_NONE, &json, "Print one JSON object", NULL}, {0}};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_status, arguments, options, &paths));
	g_autofree char *path = client_resolve(paths[0]);
	g_autoptr(json_t) status = NULL;
	int r = client_ask(path, PROTOCOL_STATUS, &status);
	if (r < 0)
		return client_fail(paths[0], r);
	if (json) {
		json_dumpf(status, stdout, JSON_REAL_PRECISION(12));
		putchar('\n');
		return 0;
	}
	print_daemon(status);
	print_contents(status);
	print_ahead(status);
	print_view(status);
	print_write_back(status);
	print_trouble(status);
	print_damage(status);
	print_tiers(json_object_get(status, "tiers"));
	print_shared(json_object_get(status, "shared"));
	return 0;
}

const struct command command_status = {
	.name = "status",
	.operands = "PATH",
	.summary = "Show a mount's tiers, hit ratio, unflushed data and health",
	.run = status_run,
};
