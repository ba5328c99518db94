#include "refresh.h"

#include "client.h"
#include "fs/protocol.h"

#include <errno.h>
#include <sys/stat.h>

/* The deepest part of `path` that exists, or NULL if a name is not what is missing. */
static char *refresh_deepest(const char *path)
{
	struct stat st;
	g_autofree char *known = g_strdup(path);
	while (lstat(known, &st) < 0) {
		g_autofree char *missing = g_steal_pointer(&known);
		if (errno != ENOENT)
			return NULL;
		known = g_path_get_dirname(missing);
		if (g_str_equal(known, missing))
			return NULL;
	}
	return g_steal_pointer(&known);
}

/* Lists the directories on the way to a path that the mount does not know yet, as far as they lead. */
static int refresh_discover(const char *path, struct progress_bar *progress)
{
	g_autoptr(json_t) order = json_pack("{ss,sb}", "order", "refresh", "shallow", true);
	for (g_autofree char *listed = NULL;;) {
		g_autofree char *known = refresh_deepest(path);
		g_autoptr(json_t) answer = NULL;
		if (!known || g_str_equal(known, path) || !g_strcmp0(known, listed))
			return 0;
		g_autofree char *directory = client_resolve(known);
		if (client_ask(directory, PROTOCOL_PASS, &answer) < 0)
			return 0;
		STEP(client_order(order, (char *[]){directory, NULL}, progress));
		g_free(listed);
		listed = g_steal_pointer(&known);
	}
}

static int refresh_run(char **arguments)
{
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_refresh, arguments, NULL, &paths));
	g_autoptr(json_t) order = json_pack("{ss}", "order", "refresh");
	struct progress_bar progress = progress_bar_begin();
	for (char **path = paths; *path; path++)
		STEP(refresh_discover(*path, &progress));
	STEP(client_order(order, paths, &progress));
	command_say("refreshed: %lld added, %lld changed, %lld removed", progress.added, progress.changed,
		    progress.removed);
	return 0;
}

const struct command command_refresh = {
	.name = "refresh",
	.operands = "PATH...",
	.summary = "Pick up changes that were made directly in the cold tier",
	.run = refresh_run,
};
