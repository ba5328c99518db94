#include "mover/repair/probe.h"

#include "mover/claim.h"
#include "mover/health.h"
#include "mover/placement/move.h"
#include "mover/reading/stream.h"
#include "mover/repair/ballast.h"
#include "mover/repair/recover.h"
#include "mover/upkeep.h"

#include <fcntl.h>

#define PERIOD_NS NS_PER_S

struct probe {
	struct tiers *tiers;
	enum tier tier;
	GThread *thread;
	int database_fd;     /* The hot tier's probe also looks after the index; otherwise -1. */
	bool database_gone;  /* As of the last round. */
	bool swapped;        /* It has a new directory, whose copies are yet to be checked. */
	atomic_bool shunned; /* The last probe failed. */
};

void probe_leave_away(struct tiers *tiers, enum tier tier)
{
	struct local *local = tiers->tier[tier].local = g_new(struct local, 1);
	*local = (struct local){
		.path = g_build_filename(tiers->config->local[tier].path, LOCAL_COPIES, NULL),
		.fd = open("/dev/null", O_RDONLY | O_CLOEXEC),
		.has_leases = true,
	};
	g_autofree char *cause = g_strdup_printf("%s is not as it was before the restart", local->path);
	health_fail(tiers, tier, cause);
}

int probe_look(const struct local *local)
{
	_Alignas(LOCAL_BLOCK_BYTES) char block[LOCAL_BLOCK_BYTES];
	struct stat directory;
	if (fstat(local->fd, &directory) < 0 || (unlinkat(local->fd, "absent", 0) < 0 && errno != ENOENT))
		return -errno;
	if (!directory.st_nlink)
		return -ENOENT;
	AUTO_CLOSE int fd = openat(local->fd, "../" CLAIM_MARKER, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return errno == EMFILE || errno == ENFILE ? 0 : -errno;
	fcntl(fd, F_SETFL, O_DIRECT | O_NOATIME);
	return read(fd, block, sizeof(block)) < 0 && errno != EINVAL ? -errno : 0;
}

/* A disk that is only full is well. */
static int probe_write(struct tiers *tiers, struct local *local)
{
	struct local_name name = {0, index_last_id(tiers->index)};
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
	struct tiers *tiers = probe->tiers;
	struct local *local = tiers->tier[probe->tier].local;
	int r = probe_look(local);
	/* Not in the round that first finds it so, as a wipe may still be under way. */
	if (r < 0 && probe->shunned) {
		TRY(revive_directory(tiers, probe->tier, err));
		probe->swapped = true;
		r = 0;
	}
	if (r == 0 && failing)
		r = probe_write(tiers, local);
	if (r == 0)
		attach_leave_witness(tiers, probe->tier);
	if (r == -ENOENT || r == -ENOTDIR)
		return error_set(err, r, "%s is missing or was wiped",
				 tiers->config->local[probe->tier].path);
	return r < 0 ? error_sys(err, r, "cannot use %s", tiers->config->local[probe->tier].path) : 0;
}

static void probe_tier(struct probe *probe)
{
	struct tiers *tiers = probe->tiers;
	struct error err;
	bool failing = health_is_failing(tiers, probe->tier, NULL);
	health_note_probing(tiers, probe->tier, true);
	int r = probe_disk(probe, failing, &err);
	health_note_probing(tiers, probe->tier, false);
	probe->shunned = r < 0;
	if (r < 0) {
		health_fail(tiers, probe->tier, err.text);
	} else if (failing && revive_copies(tiers, probe->tier, probe->swapped) == 0) {
		probe->swapped = false;
		health_restore(tiers, probe->tier);
	}
	if (!health_is_failing(tiers, probe->tier, NULL))
		upkeep_note_restored(tiers, probe->tier);
}

static void probe_index(struct probe *probe)
{
	struct tiers *tiers = probe->tiers;
	bool gone = faccessat(probe->database_fd, "CURRENT", F_OK, 0) < 0 && errno == ENOENT;
	if (gone && probe->database_gone && tiers->hooks.abandon)
		revive_index(tiers);
	probe->database_gone = gone;
	if (!gone)
		tiers->ballast_missing_bytes = ballast_restore(tiers->config);
}

static void *probe_run(void *arg)
{
	struct probe *probe = arg;
	do {
		probe_tier(probe);
		if (probe->database_fd >= 0)
			probe_index(probe);
	} while (health_rest(probe->tiers, MIN(PERIOD_NS, probe->tiers->config->stall_ns / 4)));
	return NULL;
}

void probe_start(struct tiers *tiers)
{
	g_autofree char *database = g_build_filename(tiers->config->index_path, "db", NULL);
	int database_fd = open(database, O_PATH | O_DIRECTORY | O_CLOEXEC);
	ballast_guard(tiers);
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		struct tier_state *state = &tiers->tier[tier];
		struct stat index, copies;
		if (!state->local)
			continue;
		state->holds_index = fstat(database_fd, &index) == 0 &&
				     fstat(state->local->fd, &copies) == 0 && index.st_dev == copies.st_dev;
		struct probe *probe = state->probe = g_new(struct probe, 1);
		*probe = (struct probe){tiers, tier, .database_fd = tier == TIER_HOT ? database_fd : -1};
		probe->thread = g_thread_new("probe", probe_run, probe);
	}
}

void probe_stop(struct tiers *tiers)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		struct probe *probe = tiers->tier[tier].probe;
		if (!probe || !probe->thread)
			continue;
		g_clear_pointer(&probe->thread, g_thread_join);
		scope_close(&probe->database_fd);
	}
}

void probe_avoid_copy(struct file *file)
{
	struct tiers *tiers = file->tiers;
	const struct tier_state *state = &tiers->tier[file->tier];
	if (!file->serial || file->handles || !state->probe)
		return;
	/* Forgetting takes a write to the index, which would stall where a read of the copy might not. */
	bool avoid = health_is_stalled(tiers, file->tier) ? !state->holds_index : state->probe->shunned;
	if (avoid && !health_is_failing(tiers, TIER_COLD, NULL) && !stream_is_active(file))
		move_forget(file, file->serial, NULL);
}
