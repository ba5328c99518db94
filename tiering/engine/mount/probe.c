#include "probe.h"

#include "ballast.h"
#include "base/clock.h"
#include "engine/core/health.h"
#include "engine/files/room.h"
#include "engine/files/sync.h"
#include "engine/files/trash.h"
#include "index/verify.h"
#include "reattach.h"

#include <fcntl.h>

#define PERIOD_NS NS_PER_S

struct probe {
	struct engine *engine;
	struct drive *drive;
	GThread *thread;
	int database_fd;    /* One probe also looks after the index; otherwise -1. */
	bool database_gone; /* As of the last round. */
	bool swapped;       /* It has a new directory, whose copies are yet to be checked. */
	uint64_t noted_position;
};

struct probes {
	struct probe of_drive[DRIVES_MAX];
};

struct probes *probes_new(void)
{
	return g_new0(struct probes, 1);
}

void probe_note_synced_position(struct drive *drive)
{
	struct probe *probe = &drive->engine->probes->of_drive[drive->number];
	uint64_t position = index_synced_position(drive->engine->index);
	if (position <= probe->noted_position || !drive->disk)
		return;
	probe->noted_position = position;
	local_set_synced_position(drive->local, position);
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
	struct local *local = probe->drive->local;
	int r = reattach_look(local);
	/* Not in the round that first finds it so, as a wipe may still be under way. */
	if (r < 0 && health_probe_failed(probe->drive)) {
		TRY(reattach_directory(probe->drive, err));
		probe->swapped = true;
		r = 0;
	}
	if (r == 0 && failing)
		r = probe_write(engine, local);
	if (r == 0)
		probe_note_synced_position(probe->drive);
	if (r == -ENOENT || r == -ENOTDIR)
		return error_set(err, r, "%s is missing or was wiped", probe->drive->path);
	return r < 0 ? error_sys(err, r, "cannot use %s", probe->drive->path) : 0;
}

static void probe_drive(struct probe *probe)
{
	struct error err;
	bool failing = health_drive_is_failing(probe->drive, NULL);
	health_begin_probe(probe->drive);
	int r = probe_disk(probe, failing, &err);
	health_end_probe(probe->drive, r < 0);
	if (r < 0) {
		health_fail(probe->drive, err.text);
	} else if (failing && reattach_copies(probe->drive, probe->swapped) == 0) {
		probe->swapped = false;
		health_restore(probe->drive);
		sync_note_needed(probe->drive->engine);
	}
	if (!health_drive_is_failing(probe->drive, NULL))
		trash_note_restored(probe->drive);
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
		probe_drive(probe);
		if (probe->database_fd >= 0)
			probe_index(probe);
	} while (health_rest(probe->engine, MIN(PERIOD_NS, probe->engine->config->stall_ns / 4)));
	return NULL;
}

void probe_start(struct engine *engine)
{
	g_autofree char *database = g_build_filename(engine->config->index_path, "db", NULL);
	int database_fd = open(database, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct stat index;
	bool found = fstat(database_fd, &index) == 0;
	struct drive *keeper = NULL;
	ballast_guard(engine);
	FOR_EACH_DRIVE (drive, engine) {
		drive->holds_index = found && index.st_dev == drive->disk;
		if (!keeper || (drive->holds_index && !keeper->holds_index))
			keeper = drive;
	}
	FOR_EACH_DRIVE (drive, engine) {
		struct probe *probe = &engine->probes->of_drive[drive->number];
		*probe = (struct probe){engine, drive, .database_fd = drive == keeper ? database_fd : -1};
		probe->thread = g_thread_new("probe", probe_run, probe);
	}
}

void probe_stop(struct engine *engine)
{
	FOR_EACH_DRIVE (drive, engine) {
		struct probe *probe = &engine->probes->of_drive[drive->number];
		if (!probe->thread)
			continue;
		g_clear_pointer(&probe->thread, g_thread_join);
		scope_close(&probe->database_fd);
	}
}
