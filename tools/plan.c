/* tierfs plan. It needs only the mount, so it works for any user, and in a container. */
#include "plan.h"

#include "client.h"
#include "list.h"

#include "base/units.h"
#include "engine/plan.h"
#include "fs/protocol.h"
#include "policy/plan_entry.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

/* Enough to catch a list that is for another place; looking all of a long one up would take minutes. */
#define CHECKED_PATHS 100
#define WARNINGS_MAX 5
#define FOLDERS_MAX 65536

struct planning {
	const char *operand;
	char base[PATH_MAX]; /* The plan file's directory, with no symlink in it. */
	dev_t device;
	int fd;
	const char *start;   /* Of relative paths. NULL until the first one. */
	GHashTable *folders; /* The way from `base` to each that was named; NULL if it is not in the mount. */
	long long planned, left_out;
	size_t piece_bytes;
	char piece[PROTOCOL_PLAN_PIECE_BYTES];
};

static int planning_fail(const struct planning *planning, int code)
{
	if (code == EBUSY)
		return command_fail("%s has too many plans (%d for each user, %d in all); end a job first",
				    planning->operand, PLANS_MAX_EACH, PLANS_MAX);
	if (code == EFBIG)
		return command_fail(
			"your plans would hold over %s of paths not yet read; plan less at a time",
			units_size(PLAN_BYTES_MAX_EACH).text);
	return command_fail("cannot give %s a plan: %s", planning->operand, g_strerror(code));
}

static int planning_send(struct planning *planning)
{
	memset(planning->piece + planning->piece_bytes, 0, sizeof(planning->piece) - planning->piece_bytes);
	planning->piece_bytes = 0;
	return ioctl(planning->fd, PROTOCOL_PLAN_ADD, planning->piece) < 0 ? planning_fail(planning, errno)
									   : 0;
}

/* A pack that the kernel serves is a part of the mount, on another device. */
static bool planning_includes(const struct planning *planning, const char *path)
{
	struct stat st;
	if (stat(path, &st) == 0 && st.st_dev == planning->device)
		return true;
	g_autofree char *alias = client_find_alias(path);
	return alias && stat(alias, &st) == 0 && st.st_dev == planning->device;
}

/* The way from the base to `folder`, ending in a slash unless it is empty. NULL if it leaves the mount. */
static char *planning_route(const struct planning *planning, const char *folder)
{
	char real[PATH_MAX];
	if (!realpath(folder, real) || !planning_includes(planning, real))
		return NULL;
	g_auto(GStrv) from = g_strsplit(planning->base, "/", -1), to = g_strsplit(real, "/", -1);
	size_t shared = 0;
	while (from[shared] && to[shared] && g_str_equal(from[shared], to[shared]))
		shared++;
	GString *route = g_string_new(NULL);
	for (size_t i = shared; from[i]; i++)
		g_string_append(route, "../");
	for (size_t i = shared; to[i]; i++)
		g_string_append_printf(route, "%s/", to[i]);
	return g_string_free(route, FALSE);
}

/* The absolute `path` as the plan file takes it, or NULL. */
static char *planning_translate(struct planning *planning, const char *path)
{
	size_t base_bytes = strlen(planning->base);
	if (strncmp(path, planning->base, base_bytes) == 0 && path[base_bytes] == '/')
		return g_strdup(path + base_bytes + strspn(path + base_bytes, "/"));
	g_autofree char *folder = g_path_get_dirname(path);
	void *route;
	if (!g_hash_table_lookup_extended(planning->folders, folder, NULL, &route)) {
		if (g_hash_table_size(planning->folders) == FOLDERS_MAX)
			g_hash_table_remove_all(planning->folders);
		route = planning_route(planning, folder);
		g_hash_table_insert(planning->folders, g_steal_pointer(&folder), route);
	}
	return route ? g_strconcat(route, strrchr(path, '/') + 1, NULL) : NULL;
}

/* The path in an entry. `ret_range` gets any range after it, and is otherwise left alone. */
static char *planning_path(const char *entry, struct file_range *ret_range)
{
	struct file_range range;
	size_t path_bytes = plan_entry_parse_range(entry, &range);
	if (!path_bytes || access(entry, F_OK) == 0)
		return g_strdup(entry);
	*ret_range = range;
	return g_strndup(entry, path_bytes);
}

static char *planning_absolute(struct planning *planning, const char *entry)
{
	if (entry[0] == '/')
		return g_strdup(entry);
	if (!planning->start) {
		g_autofree char *path = planning_path(entry, &(struct file_range){0});
		planning->start = planning_includes(planning, path) ? "/proc/self/cwd" : planning->base;
	}
	return g_strconcat(planning->start, "/", entry, NULL);
}

/* Why a reader could not read it, or NULL. */
static const char *planning_check(const char *entry)
{
	struct stat st;
	struct file_range range = {.bytes = UINT64_MAX};
	g_autofree char *path = planning_path(entry, &range);
	if (stat(path, &st) < 0 || access(path, R_OK) < 0)
		return g_strerror(errno);
	if (!S_ISREG(st.st_mode))
		return "not a regular file";
	bool empty =
		range.bytes != UINT64_MAX && (!range.bytes || range.offset_bytes >= (uint64_t)st.st_size);
	return empty ? "the file has no bytes in that range" : NULL;
}

static int planning_refuse_list(const struct planning *planning)
{
	return command_fail("the list names no file that you can read in %s; give one path a line, or a "
			    "path, an offset and a length in bytes",
			    planning->operand);
}

static int planning_add(void *arg, long line, const char *given)
{
	struct planning *planning = arg;
	g_autofree char *path = planning_absolute(planning, given);
	g_autofree char *inside = planning_translate(planning, path);
	const char *flaw = !inside || planning->planned + planning->left_out < CHECKED_PATHS
				   ? planning_check(path)
				   : NULL;
	if (!flaw && !inside)
		flaw = "not in this mount";
	if (!flaw && strlen(inside) >= PATH_MAX)
		flaw = g_strerror(ENAMETOOLONG);
	if (flaw) {
		if (planning->left_out++ < WARNINGS_MAX)
			command_say("standard input:%ld: left out '%s': %s", line, given, flaw);
		return !planning->planned && planning->left_out == CHECKED_PATHS
			       ? planning_refuse_list(planning)
			       : 0;
	}
	size_t bytes = strlen(inside) + 1;
	if (planning->piece_bytes + bytes > sizeof(planning->piece))
		STEP(planning_send(planning));
	memcpy(planning->piece + planning->piece_bytes, inside, bytes);
	planning->piece_bytes += bytes;
	planning->planned++;
	return 0;
}

static int planning_read_list(struct planning *planning, bool null)
{
	STEP(list_read(null, planning_add, planning));
	if (!planning->planned && planning->left_out)
		return planning_refuse_list(planning);
	return planning->piece_bytes ? planning_send(planning) : 0;
}

static int plan_run(char **arguments)
{
	gboolean null = FALSE;
	const GOptionEntry options[] = {LIST_NULL_OPTION(&null), {0}};
	g_auto(GStrv) operands = NULL;
	STEP(command_parse(&command_plan, arguments, options, &operands));
	if (isatty(STDIN_FILENO))
		return command_misused(&command_plan,
				       "plan reads the paths from standard input; add '< FILE'");

	g_autoptr(GHashTable) folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	struct planning planning = {operands[0], .folders = folders};
	g_autoptr(json_t) status = NULL;
	struct stat st;
	if (!realpath(operands[0], planning.base))
		return client_fail(operands[0], -errno);
	g_autofree char *folder = client_resolve(planning.base);
	if (stat(folder, &st) < 0)
		return client_fail(operands[0], -errno);
	int r = client_ask(folder, PROTOCOL_STATUS, &status);
	if (r < 0)
		return client_fail(operands[0], r);
	planning.device = st.st_dev;
	g_autofree char *path = g_build_filename(folder, PROTOCOL_PLAN_NAME, NULL);
	AUTO_CLOSE int fd = planning.fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return planning_fail(&planning, errno);

	if (planning_read_list(&planning, null)) {
		ioctl(fd, PROTOCOL_PLAN_CANCEL);
		return EXIT_FAILURE;
	}
	if (planning.left_out)
		command_say("left out %lld path%s", planning.left_out, command_plural(planning.left_out));
	command_say("planned %lld read%s", planning.planned, command_plural(planning.planned));
	return 0;
}

const struct command command_plan = {
	.name = "plan",
	.operands = "MOUNTPOINT",
	.summary = "Say which files a job will read, in order, so that they are ready in time",
	.details = "The paths come on standard input, one a line. Relative ones start in MOUNTPOINT,\n"
		   "which may be any directory in the mount, or in the working directory if the\n"
		   "first of them is found from there. For part of a file, follow its path with an\n"
		   "offset and a length in bytes. The command does not wait for the reads.",
	.run = plan_run,
};
