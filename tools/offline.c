#include "offline.h"

#include "command.h"
#include "fs/sandbox.h"
#include "mover/claim.h"
#include "mover/repair/rebuild.h"

#include <signal.h>

struct offline {
	struct progress progress;
	struct findings *findings;
	struct claim claim;
	struct error err;
};

static int offline_attach(void *arg, int fd)
{
	return 0;
}

static void offline_detach(void *arg, int backing_id)
{
}

static void offline_stale(void *arg)
{
}

/* There is no kernel to hand files to, or to tell of changes. */
static const struct tiers_hooks offline_hooks = {offline_attach, offline_detach, offline_stale, NULL};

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
	    claim_take(&offline->claim, config, NULL, &offline->err) < 0)
		return command_fail("%s", offline->err.text);
	return 0;
}

static int offline_end(struct offline *offline, int result, const char *verb)
{
	claim_release(&offline->claim, result < 0);
	if (result < 0)
		return command_fail("%s", offline->err.text[0] ? offline->err.text : g_strerror(-result));
	command_say("%s %" PRIu64 " file%s", verb, offline->progress.files,
		    command_plural((long long)offline->progress.files));
	return 0;
}

int offline_fsck(struct config *config, bool repair, struct findings *findings)
{
	g_autofree char *database = g_build_filename(config->index_path, "db", NULL);
	if (!index_exists(database))
		return command_fail("there is no index in %s; if it is lost, 'tierfs recover' rebuilds it",
				    config->index_path);
	struct offline offline;
	struct tiers *tiers;
	STEP(offline_begin(&offline, config, findings));
	int r = tiers_open(config, &offline_hooks, &tiers, &offline.err);
	if (r == 0) {
		r = fsck_run(&(struct fsck){tiers, repair, &offline.progress, &offline.err});
		tiers_close(tiers, true);
	}
	return offline_end(&offline, r, "checked");
}

int offline_recover(struct config *config, const char *node, bool force, struct findings *findings)
{
	struct offline offline;
	STEP(offline_begin(&offline, config, findings));
	int r = rebuild_run(config, &(struct rebuild){node, force}, &offline_hooks, &offline.progress,
			    &offline.err);
	return offline_end(&offline, r, "the index knows");
}
