#include "rpc_tiers.h"

#include "base/key.h"
#include "base/text.h"
#include "engine/commands/flush_as.h"
#include "engine/commands/vacate.h"
#include "engine/description.h"
#include "engine/files/tracer.h"
#include "engine/namespace/refresh.h"
#include "engine/namespace/scan.h"
#include "engine/repair/doctor_disks.h"
#include "engine/repair/doctor_stores.h"
#include "engine/repair/findings.h"
#include "engine/repair/fsck.h"
#include "engine/repair/schedule.h"
#include "engine/repair/scrub.h"
#include "engine/repair/scrub_fix.h"
#include "engine/state/conflicts.h"
#include "engine/state/delay.h"
#include "engine/state/names.h"
#include "engine/state/refusals.h"
#include "engine/state/rights.h"
#include "engine/versions/imports.h"
#include "index/namespace.h"

#define CONFLICTS_NAMED 10

typedef int key_fn(struct engine *engine, const char *key, struct progress *progress, struct error *err);

/* Adds each key that the user may be told of to `done`, if that is given. */
static int rpc_each_key(struct rpc *rpc, key_fn *run, GPtrArray *done)
{
	struct engine *engine = rpc->engine;
	for (unsigned i = 0; i < rpc->inodes->len; i++) {
		if (ino_is_version(g_array_index(rpc->inodes, uint64_t, i)))
			continue; /* It never changes. */
		struct inode inode;
		g_autoptr(GPtrArray) keys = NULL;
		int r = index_get_inode(engine->index, g_array_index(rpc->inodes, uint64_t, i), &inode);
		if (r == 0)
			r = names_keys(engine->index, &inode, &keys);
		if (!keys || r < 0 || !keys->len)
			return error_sys(&rpc->err, r < 0 ? r : -ENOENT,
					 "a path has just been removed or replaced");
		for (unsigned k = 0; k < keys->len; k++) {
			/* I10: a user has named only one of a file's links, and another may be closed to
			 * them. */
			bool hidden = keys->len > 1 &&
				      !rights_may_see(engine->index, rpc->progress.user, keys->pdata[k]);
			r = run(engine, keys->pdata[k], &rpc->progress, &rpc->err);
			if (hidden)
				rpc->progress.refused = false;
			TRY(r);
			if (done && !hidden)
				g_ptr_array_add(done, g_strdup(keys->pdata[k]));
		}
	}
	return 0;
}

static int rpc_refresh_key(struct engine *engine, const char *key, struct progress *progress,
			   struct error *err)
{
	refusals_forget(engine, key);
	return refresh_run(engine, key, progress, err);
}

static int rpc_refresh_directory(struct engine *engine, const char *key, struct progress *progress,
				 struct error *err)
{
	GQueue below = G_QUEUE_INIT;
	int r = key_is_directory(key) ? refresh_directory(engine, key, &below, progress, err) : 0;
	g_queue_clear_full(&below, g_free);
	scan_start(engine);
	return r;
}

int rpc_refresh(struct rpc *rpc)
{
	rpc->awaits_kernel = true;
	if (rpc_flag(rpc, "shallow"))
		return rpc_each_key(rpc, rpc_refresh_directory, NULL);
	TRY(rpc_each_key(rpc, rpc_refresh_key, NULL));
	bool trees = false;
	for (unsigned i = 0; i < rpc->inodes->len && !trees; i++) {
		struct inode inode;
		trees = index_get_inode(rpc->engine->index, g_array_index(rpc->inodes, uint64_t, i),
					&inode) == 0 &&
			S_ISDIR(inode.attributes.mode);
	}
	if (trees) /* Keys for the data need not reach the catalog. */
		imports_survey(rpc->engine, &(struct error){""});
	return 0;
}

/* A change may well have been undone before anyone asked. */
static int rpc_flush_key(struct engine *engine, const char *key, struct progress *progress, struct error *err)
{
	struct error undone;
	int r = flush_as(engine, key, progress, err);
	if (r == -ECANCELED || refusals_take_undone(engine, key, progress->user, &undone) == 0)
		return r;
	if (r == 0 || !g_str_has_prefix(err->text, "cannot flush") || (progress->user && !progress->refused))
		return progress_refuse(progress, err, -EACCES, "%s", undone.text);
	struct error failure = *err;
	return error_set(err, r, "%s. Also, %s", failure.text, undone.text);
}

static void rpc_note_conflicts(struct rpc *rpc, GPtrArray *keys)
{
	g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
	for (unsigned i = 0; i < keys->len; i++) {
		unsigned before = found->len;
		conflicts_find(rpc->engine, keys->pdata[i], found);
		struct inode inode;
		for (unsigned k = found->len; k-- > before;)
			if (rights_find(rpc->engine->index, rpc->progress.user, found->pdata[k],
					strlen(keys->pdata[i]), &inode) == -EACCES)
				g_ptr_array_remove_index(found, k);
	}
	if (!found->len)
		return;
	g_autoptr(GString) text = g_string_new(rpc->progress.note.text);
	g_string_append_printf(
		text,
		"%s%u %s changed both here and outside; the outside version has the name, and this node's is",
		text->len ? "; " : "", found->len, found->len == 1 ? "file was" : "files were");
	for (unsigned i = 0; i < MIN(found->len, CONFLICTS_NAMED); i++)
		g_string_append_printf(text, "%s %s", i ? "," : "", (char *)found->pdata[i]);
	error_set(&rpc->progress.note, 0, "%s%s", text->str,
		  found->len > CONFLICTS_NAMED ? ", and as the log says" : "");
}

int rpc_flush(struct rpc *rpc)
{
	struct progress *progress = &rpc->progress;
	g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
	int r = rpc_each_key(rpc, rpc_flush_key, keys);
	rpc->awaits_kernel = refusals_any(rpc->engine); /* For the names that came back. */
	TRY(r);
	for (unsigned i = 0; progress->scratch_files && i < rpc->inodes->len; i++) {
		struct inode inode;
		if (index_get_inode(rpc->engine->index, g_array_index(rpc->inodes, uint64_t, i), &inode) ==
			    0 &&
		    delay_inode_is_scratch(rpc->engine, &inode))
			return rpc_refuse(
				rpc, -EPERM,
				"%s is scratch, which is never written back; move it, or change its rule",
				progress->user && inode.names > 1 ? "that file" : inode.name);
	}
	if (progress->scratch_files)
		error_set(&progress->note, 0, "%" PRIu64 " scratch %s on flash only", progress->scratch_files,
			  progress->scratch_files == 1 ? "file stays" : "files stay");
	rpc_note_conflicts(rpc, keys);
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

int rpc_drain(struct rpc *rpc)
{
	const char *wanted = json_string_value(json_object_get(rpc->request, "drive"));
	FOR_EACH_DRIVE (drive, rpc->engine) {
		g_autofree char *text = text_escape(drive->path);
		if (g_strcmp0(text, wanted) == 0)
			return rpc_flag(rpc, "undo") ? vacate_undo(drive, &rpc->err)
						     : vacate_drive(drive, &rpc->progress, &rpc->err);
	}
	return error_set(&rpc->err, -ENOENT,
			 "%s is not one of this mount's drives; name one as 'tierfs status' does",
			 wanted ? wanted : "that");
}

int rpc_doctor(struct rpc *rpc)
{
	doctor_disks(rpc->rows, rpc->engine->config, rpc->engine);
	doctor_stores(rpc->rows, rpc->engine->config, rpc->engine);
	return 0;
}
