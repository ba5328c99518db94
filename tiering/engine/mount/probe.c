#include "probe.h"

#include "ballast.h"
#include "base/clock.h"
#include "engine/core/health.h"
#include "engine/files/room.h"
#include "engine/files/trash.h"
#include "index/verify.h"
#include "reattach.h"

#include <fcntl.h>

#define PERIOD_NS NS_PER_S

struct probe {
	struct engine *engine;
	enum tier tier;
	GThread *thread;
	int database_fd;    /* The hot tier's probe also looks after the index; otherwise -1. */
	bool database_gone; /* As of the last round. */
	bool swapped;       /* It has a new directory, whose copies are yet to be checked. */
	uint64_t noted_position;
};

struct probes {
	struct probe of_tier[LOCAL_TIERS];
};

struct probes *probes_new(void)
{
	return g_new0(struct probes, 1);
}

void probe_note_synced_position(struct engine *engine, enum tier tier)
{
	struct probe *probe = &engine->probes->of_tier[tier];
	uint64_t position = index_synced_position(engine->index);
	if (!engine->tier[tier].local || position <= probe->noted_position)
		return;
	probe->noted_position = position;
	local_set_synced_position(engine->tier[tier].local, position);
}

/* A disk that is only full is well. */
static int probe_write(struct engine *engine, struct local *local)
{
	struct local_name name = {0, index_last_id(engine->index)};
	local_remove(local, name);
	AUTO_CLOSE int fd = local_create(local, name);
	int r = fd < 0 ? fd : transfer_write(fd, "probe", 5, 0);
	if (r == 0 && fsync(fd) < 0)
		r = -errno;
	local_remove(local, name);
	return r == -ENOSPC || r == -EDQUOT ? 0 : r;
}

static int probe_disk(struct probe *probe, bool failing, struct error *err)
{
	struct engine *engine = probe->engine;
	struct local *local = engine->tier[probe->tier].local;
	int r = reattach_look(local);
	/* Not in the round that first finds it so, as a wipe may still be under way. */
	if (r < 0 && health_probe_failed(engine, probe->tier)) {
		TRY(reattach_directory(engine, probe->tier, err));
		probe->swapped = true;
		r = 0;
	}
	if (r == 0 && failing)
		r = probe_write(engine, local);
	if (r == 0)
		probe_note_synced_position(engine, probe->tier);
	if (r == -ENOENT || r == -ENOTDIR)
		return error_set(err, r, "%s is missing or was wiped",
				 engine->config->local[probe->tier].path);
	return r < 0 ? error_sys(err, r, "cannot use %s", engine->config->local[probe->tier].path) : 0;
}

static void probe_tier(struct probe *probe)
{
	struct engine *engine = probe->engine;
	struct error err;
	bool failing = health_is_failing(engine, probe->tier, NULL);
	health_begin_probe(engine, probe->tier);
	int r = probe_disk(probe, failing, &err);
	health_end_probe(engine, probe->tier, r < 0);
	if (r < 0) {
		health_fail(engine, probe->tier, err.text);
	} else if (failing && reattach_copies(engine, probe->tier, probe->swapped) == 0) {
		probe->swapped = false;
		health_restore(engine, probe->tier);
	}
	if (!health_is_failing(engine, probe->tier, NULL))
		trash_note_restored(engine, probe->tier);
}

static void probe_index(struct probe *probe)
{
	struct engine *engine = probe->engine;
	bool gone = faccessat(probe->database_fd, "CURRENT", F_OK, 0) < 0 && errno == ENOENT;
	if (gone && probe->database_gone && engine->hooks.abandon)
		reattach_index(engine);
	probe->database_gone = gone;
	if (!gone)
		room_set_ballast_missing(engine, ballast_restore(engine->config));
}

static void *probe_run(void *arg)
{
	struct probe *probe = arg;
	do {
		probe_tier(probe);
		if (probe->database_fd >= 0)
			probe_index(probe);
	} while (health_rest(probe->engine, MIN(PERIOD_NS, probe->engine->config->stall_ns / 4)));
	return NULL;
}

void probe_start(struct engine *engine)
{
	g_autofree char *database = g_build_filename(engine->config->index_path, "db", NULL);
	int database_fd = open(database, O_PATH | O_DIRECTORY | O_CLOEXEC);
	ballast_guard(engine);
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		struct tier_state *state = &engine->tier[tier];
		struct stat index, copies;
		if (!state->local)
			continue;
		state->holds_index = fstat(database_fd, &index) == 0 &&
				     fstat(state->local->fd, &copies) == 0 && index.st_dev == copies.st_dev;
		struct probe *probe = &engine->probes->of_tier[tier];
		*probe = (struct probe){engine, tier, .database_fd = tier == TIER_HOT ? database_fd : -1};
		probe->thread = g_thread_new("probe", probe_run, probe);
	}
}

void probe_stop(struct engine *engine)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		struct probe *probe = &engine->probes->of_tier[tier];
		if (!probe->thread)
			continue;
		g_clear_pointer(&probe->thread, g_thread_join);
		scope_close(&probe->database_fd);
	}
}
