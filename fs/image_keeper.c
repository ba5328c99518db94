#include "image_keeper.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/scope.h"
#include "engine/packs.h"
#include "fs/image.h"
#include "fs/worker.h"
#include "notifier.h"

#include <inttypes.h>
#include <poll.h>

/* Requests expire, and the kernel drops a mount when a name on its path is invalidated. */
#define ROUND_NS (3 * NS_PER_S)
/* What has failed is tried again this many rounds later, or by a command. */
#define RETRY_ROUNDS 100
#define PATIENCE_NS (20 * NS_PER_S)
#define POLL_MS 100
#define HELPER OWN_PROGRAM, "tierfs", "image"

struct image_keeper {
	struct progress progress;
	GThread *thread;
	atomic_bool stopping;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	uint64_t asked, done; /* Counts of updates. */

	/* The thread's own. */
	GHashTable *failed; /* A set of paths. */
	GArray *mounted;    /* Of struct wanted_pack, as of the last round. */
};

/* Runs `tierfs image`. One that takes too long is left to finish, and a later round sees what it did. */
static int image_keeper_run_helper(struct filesystem *fs, const char *const *arguments, struct error *err)
{
	AUTO_CLOSE int output = -1;
	g_autoptr(GError) error = NULL;
	if (!g_spawn_async_with_pipes(NULL, (char **)arguments, NULL, G_SPAWN_FILE_AND_ARGV_ZERO, NULL, NULL,
				      NULL, NULL, &output, NULL, &error))
		return error_set(err, -ENOEXEC, "%s", error->message);
	int64_t until_ns = clock_steady_ns() + PATIENCE_NS;
	while (poll(&(struct pollfd){output, POLLIN}, 1, POLL_MS) <= 0)
		if (fs->image_keeper->stopping || clock_steady_ns() > until_ns)
			return error_set(err, -ETIMEDOUT, "the kernel has not answered yet");
	ssize_t bytes = read(output, err->text, sizeof(err->text) - 1);
	err->text[MAX(bytes, 0)] = '\0';
	return *g_strchomp(err->text) ? -EIO : 0;
}

/* `path` is from the mount's root. */
static bool image_is_at(const struct filesystem *fs, const struct image_mount *mount, uint64_t slot,
			const char *path)
{
	return mount->slot == slot && g_str_equal(mount->path + strlen(fs->mountpoint) + 1, path);
}

static bool image_is_mounted(const struct filesystem *fs, const GArray *mounts,
			     const struct wanted_pack *pack)
{
	for (guint i = 0; mounts && i < mounts->len; i++)
		if (image_is_at(fs, &g_array_index(mounts, struct image_mount, i), pack->slot, pack->path))
			return true;
	return false;
}

static int image_keeper_mount(struct filesystem *fs, const struct wanted_pack *pack, struct error *err)
{
	if (geteuid() != 0)
		return error_set(err, -EPERM, "the mount was not made by root");
	if (filesystem_is_for_root_only(fs))
		return error_set(err, -EPERM, "the kernel would not enforce allow_root");
	g_autofree char *ino = g_strdup_printf("%" PRIu64, pack->root_ino);
	g_autofree char *image_ino = g_strdup_printf("%" PRIu64, pack->image_ino);
	const char *acls = pack->has_acls ? "acls" : "plain";
	engine_pack_note_mount(fs->engine, pack->slot, NULL);
	TRY(image_keeper_run_helper(fs,
				    (const char *[]){HELPER, "mount", fs->mountpoint, pack->image_name,
						     image_ino, pack->path, ino, acls, NULL},
				    err));
	g_autoptr(GArray) mounts = image_list(fs->mountpoint, fs->memory->supervisor_pid);
	return image_is_mounted(fs, mounts, pack) ? 0 : error_set(err, -EIO, "its mount has gone again");
}

static bool image_keeper_goes_on(struct progress *progress)
{
	return !((struct image_keeper *)progress)->stopping;
}

/* The kernel was told to keep the name. It must have forgotten it before anything is mounted there again. */
static void image_keeper_forget(struct filesystem *fs, uint64_t slot, const char *path)
{
	struct error err;
	engine_pack_note_mount(fs->engine, slot, "its pack is not mounted");
	if (engine_pack_forget_name(fs->engine, path, &err) < 0)
		log_error("%s", err.text);
	notifier_wake(fs);
	notifier_drain(fs, &fs->image_keeper->progress);
}

/* Files that are open in it carry on, and the loop device ends with the last of them. */
static void image_keeper_unmount(struct filesystem *fs, const struct image_mount *mount)
{
	struct error err;
	if (image_keeper_run_helper(fs, (const char *[]){HELPER, "detach", mount->path, NULL}, &err) < 0)
		log_warning("the image on %s may still be mounted: %s", mount->path, err.text);
	image_keeper_forget(fs, mount->slot, mount->path + strlen(fs->mountpoint) + 1);
}

static void image_keeper_remove_unwanted(struct filesystem *fs, const GArray *wanted, const GArray *mounts)
{
	const struct wanted_pack *packs = (const struct wanted_pack *)wanted->data;
	for (guint i = 0; mounts && i < mounts->len; i++) {
		const struct image_mount *mount = &g_array_index(mounts, struct image_mount, i);
		bool stays = false;
		for (guint j = 0; j < wanted->len; j++)
			stays |= image_is_at(fs, mount, packs[j].slot, packs[j].path);
		if (!stays)
			image_keeper_unmount(fs, mount);
	}
	/* Somebody else has unmounted these. */
	for (guint i = 0; i < fs->image_keeper->mounted->len; i++) {
		const struct wanted_pack *pack =
			&g_array_index(fs->image_keeper->mounted, struct wanted_pack, i);
		if (!image_is_mounted(fs, mounts, pack))
			image_keeper_forget(fs, pack->slot, pack->path);
	}
}

static void image_keeper_reconcile(struct filesystem *fs, bool retry)
{
	struct image_keeper *keeper = fs->image_keeper;
	g_autoptr(GArray) wanted = engine_packs_wanted(fs->engine);
	if (retry)
		g_hash_table_remove_all(keeper->failed);
	else if (!wanted->len && !keeper->mounted->len)
		return;
	g_autoptr(GArray) mounts = image_list(fs->mountpoint, fs->memory->supervisor_pid);
	image_keeper_remove_unwanted(fs, wanted, mounts);

	g_array_set_size(keeper->mounted, 0);
	for (guint i = 0; i < wanted->len && !keeper->stopping; i++) {
		const struct wanted_pack *pack = &g_array_index(wanted, struct wanted_pack, i);
		struct error err = {"the mount is no longer at its mount point"};
		bool mounted = image_is_mounted(fs, mounts, pack);
		if (!mounted && g_hash_table_contains(keeper->failed, pack->path))
			continue;
		if (mounted || (mounts && image_keeper_mount(fs, pack, &err) == 0)) {
			g_array_append_vals(keeper->mounted, pack, 1);
			engine_pack_note_mount(fs->engine, pack->slot, NULL);
		} else {
			g_hash_table_add(keeper->failed, g_strdup(pack->path));
			image_keeper_forget(fs, pack->slot, pack->path);
			engine_pack_note_mount(fs->engine, pack->slot, err.text);
		}
	}
}

static void *image_keeper_run(void *arg)
{
	struct filesystem *fs = arg;
	struct image_keeper *keeper = fs->image_keeper;
	LOCKED(&keeper->lock);
	for (unsigned round = 0; !keeper->stopping; round++) {
		uint64_t asked = keeper->asked;
		pthread_mutex_unlock(&keeper->lock);
		image_keeper_reconcile(fs, asked != keeper->done || round % RETRY_ROUNDS == 0);
		pthread_mutex_lock(&keeper->lock);
		keeper->done = asked;
		pthread_cond_broadcast(&keeper->changed);
		if (keeper->asked == asked && !keeper->stopping)
			clock_wait(&keeper->changed, &keeper->lock, ROUND_NS);
	}
	return NULL;
}

void image_keeper_update(void *arg)
{
	struct image_keeper *keeper = ((struct filesystem *)arg)->image_keeper;
	LOCKED(&keeper->lock);
	uint64_t asked = ++keeper->asked;
	pthread_cond_broadcast(&keeper->changed);
	while (keeper->done < asked && keeper->thread && !keeper->stopping)
		pthread_cond_wait(&keeper->changed, &keeper->lock);
}

void image_keeper_open(struct filesystem *fs)
{
	fs->image_keeper = g_new(struct image_keeper, 1);
	*fs->image_keeper = (struct image_keeper){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
		.failed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.mounted = g_array_new(FALSE, FALSE, sizeof(struct wanted_pack)),
		.progress.report = image_keeper_goes_on,
	};
}

void image_keeper_start(struct filesystem *fs)
{
	LOCKED(&fs->image_keeper->lock);
	fs->image_keeper->thread = g_thread_new("packs", image_keeper_run, fs);
}

void image_keeper_stop(struct filesystem *fs)
{
	struct image_keeper *keeper = fs->image_keeper;
	{
		LOCKED(&keeper->lock);
		keeper->stopping = true;
		pthread_cond_broadcast(&keeper->changed);
	}
	g_thread_join(keeper->thread);
}

void image_keeper_close(struct filesystem *fs)
{
	if (!fs->image_keeper)
		return;
	g_hash_table_unref(fs->image_keeper->failed);
	g_array_unref(fs->image_keeper->mounted);
	g_clear_pointer(&fs->image_keeper, g_free);
}
