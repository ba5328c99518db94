/* A request that changes the namespace takes a slot in the open table, and writes its id to the same slot of
 * the index in the same batch as the change. It frees the slot once it has replied. So a new worker can tell
 * which of the requests that the kernel sends again have already taken effect.
 *
 * A kernel that cannot resend fails the request instead, and goes on believing in the names as they were. So
 * there the slot also holds the names, and the new worker has the kernel drop them.
 */
#include "base/crash.h"
#include "fs/request.h"

#include <assert.h>

/* The kernel resends at once, so a slot that is unclaimed after this long had its reply. */
#define CLAIM_NS (30 * NS_PER_S)

struct replay {
	int64_t began_ns;
	pthread_mutex_t lock;
	struct answered inherited[TABLE_CHANGES]; /* By slot; with an ino only if the change was committed. */
	unsigned unclaimed;
};

static void replay_inherit(void *arg, const struct answered *answered)
{
	struct filesystem *fs = arg;
	for (int slot = 0; answered->connection == fs->shared->connection && slot < TABLE_CHANGES; slot++)
		if (fs->replay->inherited[slot].unique == answered->unique)
			fs->replay->inherited[slot].ino = answered->ino;
}

static bool replay_resends(const struct filesystem *fs)
{
	return kernel_offers(fs->shared->init) & KERNEL_RESEND;
}

static void replay_note_names(const struct request *request, struct changed_names *names)
{
	const char *body = request_body(request), *name = NULL;
	uint32_t opcode = request->header->opcode;
	if (opcode == FUSE_UNLINK || opcode == FUSE_RMDIR || opcode == FUSE_SYMLINK)
		name = body;
	else if (opcode == FUSE_MKNOD || opcode == FUSE_CREATE || opcode == FUSE_RENAME2)
		name = body + sizeof(struct fuse_create_in);
	else if (opcode == FUSE_MKDIR || opcode == FUSE_LINK || opcode == FUSE_RENAME)
		name = body + sizeof(struct fuse_mkdir_in);
	static_assert(sizeof(struct fuse_create_in) == sizeof(struct fuse_mknod_in) &&
			      sizeof(struct fuse_create_in) == sizeof(struct fuse_rename2_in) &&
			      sizeof(struct fuse_mkdir_in) == sizeof(struct fuse_link_in) &&
			      sizeof(struct fuse_mkdir_in) == sizeof(struct fuse_rename_in),
		      "bodies come in two sizes");

	bool renames = opcode == FUSE_RENAME || opcode == FUSE_RENAME2;
	names->at[0].parent = name ? request->header->nodeid : 0;
	names->at[1].parent = renames ? ((const struct fuse_rename_in *)body)->newdir : 0;
	for (int i = 0; i < 2 && name && names->at[i].parent; i++, name += strlen(name) + 1)
		g_strlcpy(names->at[i].name, name, sizeof(names->at[i].name));
}

static int replay_mark_stale(struct filesystem *fs, struct error *err)
{
	struct index *index = fs->tiers->index;
	TRANSACTION(index);
	for (int slot = 0; slot < TABLE_CHANGES; slot++) {
		const struct changed_names *names = &fs->shared->changed_names[slot];
		if (!fs->replay->inherited[slot].ino)
			continue;
		index_put_stale(index, fs->replay->inherited[slot].ino, "");
		for (int i = 0; i < 2 && names->at[i].parent; i++) {
			index_put_stale(index, names->at[i].parent, names->at[i].name);
			index_put_stale(index, names->at[i].parent, "");
		}
	}
	return index_commit(index, err);
}

int replay_open(struct filesystem *fs, struct error *err)
{
	struct replay *replay = fs->replay = g_new0(struct replay, 1);
	pthread_mutex_init(&replay->lock, NULL);
	replay->began_ns = clock_steady_ns();
	for (int slot = 0; slot < TABLE_CHANGES; slot++) {
		replay->inherited[slot].unique = fs->shared->changes[slot];
		replay->unclaimed += replay->inherited[slot].unique != 0;
	}
	if (replay->unclaimed && index_scan_answered(fs->tiers->index, replay_inherit, fs) < 0)
		return error_set(err, -EIO, "cannot read the index in %s", fs->config->index_path);
	return replay_resends(fs) ? 0 : replay_mark_stale(fs, err);
}

void replay_close(struct filesystem *fs)
{
	g_clear_pointer(&fs->replay, g_free);
}

void replay_expire(struct filesystem *fs)
{
	struct replay *replay = fs->replay;
	LOCKED(&replay->lock);
	if (!replay->unclaimed || clock_steady_ns() - replay->began_ns < CLAIM_NS)
		return;
	for (int slot = 0; slot < TABLE_CHANGES; slot++)
		if (replay->inherited[slot].unique)
			fs->shared->changes[slot] = replay->inherited[slot].unique = 0;
	replay->unclaimed = 0;
}

void replay_recall(struct request *request)
{
	struct replay *replay = request->fs->replay;
	LOCKED(&replay->lock);
	for (int slot = 0; replay->unclaimed && slot < TABLE_CHANGES; slot++) {
		if (replay->inherited[slot].unique != request_unique(request))
			continue;
		request->change_slot = slot;
		request->changed_ino = replay->inherited[slot].ino;
		replay->inherited[slot].unique = 0;
		replay->unclaimed--;
	}
}

void replay_forget(struct request *request)
{
	if (request->change_slot >= 0)
		request->fs->shared->changes[request->change_slot] = 0;
}

int replay_commit(struct request *request, uint64_t ino)
{
	struct table_memory *shared = request->fs->shared;
	/* The lowest free slot, so that the index keeps only a few. Transactions take turns. */
	for (int slot = 0; request->change_slot < 0 && slot < TABLE_CHANGES; slot++)
		if (!shared->changes[slot])
			request->change_slot = slot;
	if (request->change_slot >= 0) {
		if (!replay_resends(request->fs))
			replay_note_names(request, &shared->changed_names[request->change_slot]);
		shared->changes[request->change_slot] = request_unique(request);
		index_put_answered(request->index, (uint64_t)request->change_slot,
				   &(struct answered){shared->connection, request_unique(request), ino});
	}
	TRY(index_commit(request->index, &request->err));
	request->changed_ino = ino;
	CRASH_POINT("request.committed");
	return 0;
}
