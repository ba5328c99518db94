#include "offline.h"

#include "command.h"
#include "engine/tier_lock.h"
#include "fs/sandbox.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>

struct offline {
	struct progress progress;
	struct findings *findings;
	struct tier_lock lock;
	struct error err;
};

static bool offline_report(struct progress *progress)
{
	if (progress->note.text[0])
		command_say("%s", progress->note.text);
	progress->note.text[0] = '\0';
	return true;
}

static void offline_found(struct progress *progress, const json_t *finding)
{
	findings_add(((struct offline *)progress)->findings, finding);
}

static int offline_begin(struct offline *offline, const struct config *config, struct findings *findings)
{
	*offline = (struct offline){{.report = offline_report, .found = offline_found}, findings};
	signal(SIGIO, SIG_IGN); /* A lease is being broken. */
	signal(SIGPIPE, SIG_IGN);
	umask(077);
	if ((config->local_only && sandbox_forbid_network(&offline->err) < 0) ||
	    tier_lock_take(&offline->lock, config, NULL, &offline->err) < 0)
		return command_fail("%s", offline->err.text);
	return 0;
}

static int offline_end(struct offline *offline, int result, const char *verb)
{
	tier_lock_release(&offline->lock, result < 0);
	if (result < 0)
		return command_fail("%s", offline->err.text[0] ? offline->err.text : g_strerror(-result));
	command_say("%s %" PRIu64 " file%s", verb, offline->progress.files,
		    command_plural((long long)offline->progress.files));
	return 0;
}

int offline_fsck(struct config *config, bool repair, struct findings *findings)
{
	if (!engine_index_exists(config))
		return command_fail("there is no index in %s; if it is lost, 'tierfs recover' rebuilds it",
				    config->index_path);
	struct offline offline;

	STEP(offline_begin(&offline, config, findings));
	int r = engine_fsck(config, repair, &offline.progress, &offline.err);
	return offline_end(&offline, r, "checked");
}

int offline_recover(struct config *config, const char *node, bool force, struct findings *findings)
{
	struct offline offline;
	config->recovering = true;
	STEP(offline_begin(&offline, config, findings));
	int r = engine_rebuild(config, node, force, &offline.progress, &offline.err);
	return offline_end(&offline, r, "the index knows");
}

int offline_relocate(struct config *config, const struct relocation *relocation, struct findings *findings)
{
	if (!engine_index_exists(config))
		return command_fail(
			"there is no index in %s, so there is nothing to relocate; give the mount's "
			"own --hot and --index",
			config->index_path);
	struct offline offline;
	config->relocating = true;
	STEP(offline_begin(&offline, config, findings));
	int r = engine_relocate(config, relocation, &offline.progress, &offline.err);
	return offline_end(&offline, r, "checked");
}
