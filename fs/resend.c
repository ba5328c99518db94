#include "resend.h"

#include "base/clock.h"
#include "base/scope.h"
#include "engine/journal.h"

#include <assert.h>

/* The kernel resends at once, so a slot that is unmatched after this long had its reply. */
#define MATCH_NS (30 * NS_PER_S)

struct resend {
	int64_t began_ns;
	pthread_mutex_t lock;
	struct {
		uint64_t unique;
		uint64_t ino; /* 0 unless the change was committed. */
	} inherited[OPEN_TABLE_CHANGES];
	unsigned unmatched;
};

static void resend_inherit(void *arg, uint64_t connection, uint64_t unique, uint64_t ino)
{
	struct filesystem *fs = arg;
	for (int slot = 0; connection == fs->memory->connection && slot < OPEN_TABLE_CHANGES; slot++)
		if (fs->resend->inherited[slot].unique == unique)
			fs->resend->inherited[slot].ino = ino;
}

static void resend_note_names(const struct request *request, struct changed_names *names)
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

static int resend_mark_stale(struct filesystem *fs, struct error *err)
{
	g_autoptr(GArray) stale = g_array_new(FALSE, FALSE, sizeof(struct stale_entry));
	for (int slot = 0; slot < OPEN_TABLE_CHANGES; slot++) {
		const struct changed_names *names = &fs->memory->changed_names[slot];
		if (!fs->resend->inherited[slot].ino)
			continue;
		g_array_append_vals(stale, &(struct stale_entry){fs->resend->inherited[slot].ino, ""}, 1);
		for (int i = 0; i < 2 && names->at[i].parent; i++) {
			g_array_append_vals(stale,
					    &(struct stale_entry){names->at[i].parent, names->at[i].name}, 1);
			g_array_append_vals(stale, &(struct stale_entry){names->at[i].parent, ""}, 1);
		}
	}
	return engine_add_stale(fs->engine, (const struct stale_entry *)stale->data, stale->len, err);
}

int resend_open(struct filesystem *fs, struct error *err)
{
	struct resend *resend = fs->resend = g_new0(struct resend, 1);
	pthread_mutex_init(&resend->lock, NULL);
	resend->began_ns = clock_steady_ns();
	for (int slot = 0; slot < OPEN_TABLE_CHANGES; slot++) {
		resend->inherited[slot].unique = fs->memory->changes[slot];
		resend->unmatched += resend->inherited[slot].unique != 0;
	}
	if (resend->unmatched && engine_scan_receipts(fs->engine, resend_inherit, fs) < 0)
		return error_set(err, -EIO, "cannot read the index in %s", fs->config->index_path);
	return filesystem_resends(fs) ? 0 : resend_mark_stale(fs, err);
}

void resend_close(struct filesystem *fs)
{
	g_clear_pointer(&fs->resend, g_free);
}

void resend_expire(struct filesystem *fs)
{
	struct resend *resend = fs->resend;
	LOCKED(&resend->lock);
	if (!resend->unmatched || clock_steady_ns() - resend->began_ns < MATCH_NS)
		return;
	for (int slot = 0; slot < OPEN_TABLE_CHANGES; slot++)
		if (resend->inherited[slot].unique)
			fs->memory->changes[slot] = resend->inherited[slot].unique = 0;
	resend->unmatched = 0;
}

void resend_recall(struct request *request)
{
	struct resend *resend = request->fs->resend;
	LOCKED(&resend->lock);
	for (int slot = 0; resend->unmatched && slot < OPEN_TABLE_CHANGES; slot++) {
		if (resend->inherited[slot].unique != request_unique(request))
			continue;
		request->change_slot = slot;
		request->call.changed_ino = resend->inherited[slot].ino;
		resend->inherited[slot].unique = 0;
		resend->unmatched--;
	}
}

void resend_forget(struct request *request)
{
	if (request->change_slot >= 0)
		request->fs->memory->changes[request->change_slot] = 0;
}

bool resend_issue_receipt(struct call *call, struct receipt *ret)
{
	struct request *request = (struct request *)call;
	struct open_table_memory *memory = request->fs->memory;
	/* The lowest free slot, so that the index keeps only a few. */
	for (int slot = 0; request->change_slot < 0 && slot < OPEN_TABLE_CHANGES; slot++)
		if (!memory->changes[slot])
			request->change_slot = slot;
	if (request->change_slot < 0)
		return false;
	if (!filesystem_resends(request->fs))
		resend_note_names(request, &memory->changed_names[request->change_slot]);
	memory->changes[request->change_slot] = request_unique(request);
	*ret = (struct receipt){(uint64_t)request->change_slot, memory->connection, request_unique(request)};
	return true;
}
