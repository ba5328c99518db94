#include "engine/offline.h"

#include "engine/core/tier_record.h"
#include "engine/mount.h"
#include "engine/repair/doctor_disks.h"
#include "engine/repair/doctor_stores.h"
#include "engine/repair/findings.h"
#include "engine/repair/fsck.h"
#include "engine/repair/relocate.h"
#include "rebuild.h"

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
static const struct engine_hooks offline_hooks = {
	.attach = offline_attach, .detach = offline_detach, .stale = offline_stale};

int engine_rebuild(struct config *config, const char *node, bool force, struct progress *progress,
		   struct error *err)
{
	return rebuild_run(config, node, force, &offline_hooks, progress, err);
}

int engine_fsck(const struct config *config, bool repair, struct progress *progress, struct error *err)
{
	struct engine *engine;
	TRY(engine_open(config, &offline_hooks, &engine, err));
	int r = fsck_run(&(struct fsck){engine, repair, progress, err});
	engine_close(engine, true);
	return r;
}

int engine_relocate(const struct config *config, const struct relocation *relocation,
		    struct progress *progress, struct error *err)
{
	struct engine *engine;
	TRY(engine_open(config, &offline_hooks, &engine, err));
	int r = relocate_run(engine, relocation, progress, err);
	engine_close(engine, true);
	return r;
}

bool engine_index_exists(const struct config *config)
{
	g_autofree char *database = g_build_filename(config->index_path, "db", NULL);
	return index_exists(database);
}

int engine_examine_losses(const struct config *config, struct error *err)
{
	return tier_record_check_tiers(config, err);
}

void engine_examine_disks(json_t *rows, const struct config *config)
{
	doctor_disks(rows, config, NULL);
}

void engine_examine_stores(json_t *rows, const struct config *config)
{
	doctor_stores(rows, config, NULL);
}
