#include "rpc_tiers.h"

#include "engine/files/tracer.h"
#include "engine/namespace/refresh.h"
#include "engine/repair/doctor_disks.h"
#include "engine/repair/doctor_stores.h"
#include "engine/repair/findings.h"
#include "engine/repair/fsck.h"
#include "engine/repair/schedule.h"
#include "engine/repair/scrub.h"
#include "engine/repair/scrub_fix.h"
#include "engine/state/delay.h"
#include "engine/state/names.h"
#include "engine/writeback/flush.h"
#include "index/namespace.h"

typedef int key_fn(struct engine *engine, const char *key, struct progress *progress, struct error *err);

static int rpc_each_key(struct rpc *rpc, key_fn *run)
{
	struct engine *engine = rpc->engine;
	for (unsigned i = 0; i < rpc->inodes->len; i++) {
		struct inode inode;
		g_autoptr(GPtrArray) keys = NULL;
		int r = index_get_inode(engine->index, g_array_index(rpc->inodes, uint64_t, i), &inode);
		if (r == 0)
			r = names_keys(engine->index, &inode, &keys);
		if (!keys || r < 0 || !keys->len)
			return error_sys(&rpc->err, r < 0 ? r : -ENOENT,
					 "a path has just been removed or replaced");
		for (unsigned k = 0; k < keys->len; k++)
			TRY(run(engine, keys->pdata[k], &rpc->progress, &rpc->err));
	}
	return 0;
}

int rpc_refresh(struct rpc *rpc)
{
	TRY(rpc_each_key(rpc, refresh_run));
	rpc->awaits_kernel = true;
	return 0;
}

int rpc_flush(struct rpc *rpc)
{
	struct progress *progress = &rpc->progress;
	TRY(rpc_each_key(rpc, writeback_flush));
	for (unsigned i = 0; progress->scratch_files && i < rpc->inodes->len; i++) {
		struct inode inode;
		if (index_get_inode(rpc->engine->index, g_array_index(rpc->inodes, uint64_t, i), &inode) ==
			    0 &&
		    delay_inode_is_scratch(rpc->engine, &inode))
			return error_set(
				&rpc->err, -EPERM,
				"%s is scratch, which is never written back; move it, or change its rule",
				inode.name);
	}
	if (progress->scratch_files)
		error_set(&progress->note, 0, "%" PRIu64 " scratch %s on flash only", progress->scratch_files,
			  progress->scratch_files == 1 ? "file stays" : "files stay");
	return 0;
}

int rpc_trace(struct rpc *rpc)
{
	return tracer_run(rpc->engine, rpc->emit_trace, &rpc->progress, &rpc->err);
}

int rpc_scrub(struct rpc *rpc)
{
	bool cold = rpc_flag(rpc, "cold");
	TRY(scrub_run(&(struct scrub){rpc->engine, cold, &rpc->progress}, rpc->inodes, &rpc->err));
	rpc->awaits_kernel = true;
	return 0;
}

int rpc_fsck(struct rpc *rpc)
{
	bool repair = rpc_flag(rpc, "repair");
	TRY(fsck_run(&(struct fsck){rpc->engine, repair, &rpc->progress, &rpc->err}));
	rpc->awaits_kernel = true;
	return 0;
}

int rpc_backup(struct rpc *rpc)
{
	return schedule_back_up(rpc->engine, &rpc->progress, &rpc->err);
}

int rpc_doctor(struct rpc *rpc)
{
	doctor_disks(rpc->rows, rpc->engine->config, rpc->engine);
	doctor_stores(rpc->rows, rpc->engine->config, rpc->engine);
	return 0;
}
