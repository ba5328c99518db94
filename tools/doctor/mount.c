#include "mount.h"

#include "doctor.h"

#include "base/clock.h"

#include "fs/protocol.h"

#include <sys/xattr.h>

#define BEHIND_S 3600

/* For a message that comes escaped, which doctor_add() would escape again. */
static void examine_add_cause(json_t *rows, const char *cause)
{
	json_t *row = json_array_get(rows, json_array_size(rows) - 1);
	if (*cause)
		json_object_set_new(row, "text", json_sprintf("%s: %s", client_text(row, "text"), cause));
}

/* Returns whether the tier has several. */
static bool examine_drives(json_t *rows, const json_t *tier)
{
	size_t i;
	const json_t *drive, *drives = json_object_get(tier, "drives");
	json_array_foreach (drives, i, drive) {
		if (client_flag(drive, "drained")) {
			doctor_add(rows, "health", DOCTOR_WARNING,
				   "leave it out of the next mount, or run 'tierfs drain --undo'",
				   "a %s drive is drained", client_text(tier, "name"));
			examine_add_cause(rows, client_text(drive, "path"));
		} else if (!client_flag(drive, "healthy") && json_array_size(drives) > 1) {
			doctor_add(rows, "health", DOCTOR_PROBLEM,
				   "bring its disk back, and tierfs takes it up again by itself; or run "
				   "'tierfs drain'",
				   "a %s drive is failing", client_text(tier, "name"));
			examine_add_cause(rows, client_text(drive, "path"));
			examine_add_cause(rows, client_text(drive, "error"));
		}
	}
	return json_array_size(drives) > 1;
}

static void examine_health(json_t *rows, const json_t *status)
{
	size_t i, before = json_array_size(rows);
	const json_t *tier;
	json_array_foreach (json_object_get(status, "tiers"), i, tier) {
		if (examine_drives(rows, tier) || client_flag(tier, "healthy"))
			continue;
		doctor_add(rows, "health", DOCTOR_PROBLEM,
			   "bring its disk or server back, and tierfs takes it up again by itself",
			   "the %s tier is failing", client_text(tier, "name"));
		examine_add_cause(rows, client_text(tier, "error"));
	}
	const json_t *shared = json_object_get(status, "shared");
	if (shared && !client_flag(shared, "healthy")) {
		doctor_add(rows, "shared", DOCTOR_WARNING,
			   "bring its server or filesystem back, with room and the right to write",
			   "it is failing, so more is read from the cold tier");
		examine_add_cause(rows, client_text(shared, "error"));
	}
	if (client_flag(status, "index_damaged"))
		doctor_add(rows, "health", DOCTOR_PROBLEM, "flush, unmount, and run 'tierfs recover'",
			   "the index is damaged");
	if (client_flag(status, "old_program"))
		doctor_add(rows, "health", DOCTOR_WARNING,
			   "see the log, install a tierfs that works, and run 'tierfs restart'",
			   "the installed program fails to start, so the old one runs");
	if (client_number(status, "ballast_missing_bytes"))
		doctor_add(rows, "health", DOCTOR_WARNING, "free some space on the index's disk",
			   "the index lacks %s of its reserve",
			   units_size(client_number(status, "ballast_missing_bytes")).text);
	if (json_array_size(rows) == before)
		doctor_add(rows, "health", DOCTOR_OK, NULL, "the tiers and the index are working");
}

static void examine_write_back(json_t *rows, const json_t *status)
{
	long long failing = client_number(status, "failing_count"),
		  age_s = client_number(status, "unflushed_age_s");
	long long held = client_number(status, "held_count"),
		  refusing = client_number(status, "refusing_count");
	const json_t *first = json_array_get(json_object_get(status, "failing"), 0);
	const json_t *first_held = json_array_get(json_object_get(status, "held"), 0);
	if (failing) {
		g_autofree char *remedy = g_strdup_printf("%s; 'tierfs status' lists them",
							  *client_text(first, "remedy")
								  ? client_text(first, "remedy")
								  : "remove the cause, and they are retried");
		doctor_add(rows, "write-back", DOCTOR_PROBLEM, remedy, "%lld change%s cannot be written back",
			   failing, command_plural(failing));
		examine_add_cause(rows, client_text(first, "error"));
	}
	if (held) {
		doctor_add(rows, "write-back", DOCTOR_WARNING,
			   first_held ? client_text(first_held, "remedy") : "run 'tierfs status' as root",
			   "%lld change%s held up", held, held == 1 ? " is" : "s are");
		g_autofree char *cause = g_strdup_printf("%s waits for %s", client_text(first_held, "path"),
							 client_text(first_held, "waits_for"));
		examine_add_cause(rows, first_held ? cause : "");
	}
	if (refusing && !failing)
		doctor_add(rows, "write-back", DOCTOR_WARNING,
			   "get access and run 'tierfs refresh', or mount it read-only; 'tierfs status' "
			   "lists them",
			   "the cold tier refuses changes in %lld director%s", refusing,
			   refusing == 1 ? "y" : "ies");
	if (failing || held || refusing)
		return;
	doctor_add(rows, "write-back", age_s > BEHIND_S ? DOCTOR_WARNING : DOCTOR_OK,
		   "run 'tierfs flush', and see whether a rule delays it", "%s unflushed, oldest %s",
		   units_size(client_number(status, "unflushed_bytes")).text,
		   units_duration(MIN(age_s, INT32_MAX) * NS_PER_S).text);
}

static void examine_small_files(json_t *rows, const json_t *status)
{
	const json_t *advice = json_object_get(status, "pack_advice");
	if (!advice)
		return;
	doctor_add(
		rows, "small files", DOCTOR_WARNING,
		"run 'tierfs dataset create --pack TREE NAME', and start the job on TREE@NAME with 'tierfs "
		"dataset run'",
		"a job is held back by %s, in a tree that does not change",
		g_str_equal(client_text(advice, "cause"), "opens")
			? "the cost of opens"
			: "a request to the cold tier for each file");
	examine_add_cause(rows, client_text(advice, "dataset"));
}

static bool examine_may_order(const char *path)
{
	char socket_path[PATH_MAX] = "";
	return lgetxattr(path, PROTOCOL_SOCKET, socket_path, sizeof(socket_path) - 1) > 0 &&
	       access(socket_path, F_OK) == 0;
}

static bool examine_has_stalled(const json_t *status)
{
	size_t i;
	const json_t *tier;
	json_array_foreach (json_object_get(status, "tiers"), i, tier) {
		if (client_flag(tier, "stalled"))
			return true;
	}
	return false;
}

int doctor_examine_mount(json_t *rows, const char *given)
{
	g_autofree char *path = client_resolve(given);
	g_autoptr(json_t) status = NULL;
	int r = client_ask(path, PROTOCOL_STATUS, &status);
	if (r == -ENOTCONN || r == -ECONNABORTED) {
		doctor_add(rows, "fuse", DOCTOR_PROBLEM, "run 'tierfs umount' on it, then mount again",
			   "the daemon of %s is gone", given);
		return 0;
	}
	if (r == -ENOTSUP || r == -ENODATA)
		return command_fail("%s is not in a tierfs mount; to check a config, give --config FILE",
				    given);
	if (r < 0)
		return client_fail(given, r);
	doctor_add_resend(rows, client_flag(status, "resend"));
	doctor_add_passthrough(rows, json_string_value(json_object_get(status, "passthrough_off_reason")));
	examine_health(rows, status);
	examine_write_back(rows, status);
	examine_small_files(rows, status);

	bool stalled = examine_has_stalled(status); /* The socket may be on that disk. */
	if (stalled || !examine_may_order(path)) {
		doctor_add(rows, "tiers", DOCTOR_SKIPPED,
			   stalled ? "run this again once the disk answers"
				   : "run this as root or the mount's owner, where the mount was made",
			   "space, speed, access and the clock were not checked");
		return 0;
	}
	struct progress_bar progress = progress_bar_begin();
	progress.rows = rows;
	g_autoptr(json_t) order = json_pack("{ss}", "order", "doctor");
	return client_order(order, (char *[]){path, NULL}, &progress);
}
