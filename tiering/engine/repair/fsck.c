/* Checking the index against itself. */
#include "fsck.h"

#include "engine/commands/walk.h"
#include "engine/core/health.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "fsck_cold.h"
#include "fsck_flash.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "index/verify.h"

#define REBUILD_REMEDY "flush, unmount, and run 'tierfs recover --force'"

/* A verdict, reached under the transaction and reported after it. */
struct problem {
	const char *problem, *done, *doable; /* The last two are NULL if there is no repair. */
};

struct recount {
	struct index *index;
	uint64_t entries, files, subdirectories, dangling;
};

static bool fsck_count_entry(void *arg, const struct entry *entry)
{
	struct recount *recount = arg;
	struct inode inode;
	recount->entries++;
	recount->files += S_ISREG(entry->type);
	recount->subdirectories += S_ISDIR(entry->type);
	recount->dangling += index_get_inode(recount->index, entry->ino, &inode) == -ENOENT;
	return true;
}

static struct problem fsck_judge_directory(struct engine *engine, struct inode *inode, bool repair)
{
	struct recount recount = {engine->index};
	if (index_scan_entries(engine->index, inode->ino, 0, fsck_count_entry, &recount) < 0)
		return (struct problem){0};
	if (recount.dangling)
		return (struct problem){"it has names that lead nowhere"};
	if (recount.entries == inode->entries && recount.files == inode->files &&
	    recount.subdirectories == inode->subdirectories)
		return (struct problem){0};
	inode->entries = recount.entries;
	inode->files = recount.files;
	inode->subdirectories = recount.subdirectories;
	if (repair)
		index_put_inode(engine->index, inode);
	return (struct problem){"its count of entries is wrong", "counted again", "--repair counts again"};
}

/* Whether write-back will get to `key`: it is queued, or lies in a moved tree that is. */
static bool fsck_is_queued(struct index *index, const char *key)
{
	struct queued queued;
	if (index_get_queued(index, key, &queued) != -ENOENT)
		return true;
	for (const char *slash = strchr(key, '/'); slash; slash = strchr(slash + 1, '/')) {
		g_autofree char *above = g_strndup(key, (size_t)(slash - key) + 1);
		if (index_get_queued(index, above, &queued) == 0 && queued.tree)
			return true;
	}
	return false;
}

static struct problem fsck_judge_stored(struct engine *engine, const struct inode *inode,
					const struct content *content, bool repair)
{
	g_autoptr(GPtrArray) keys = NULL;
	struct problem problem = {0};
	names_keys(engine->index, inode, &keys);
	for (unsigned i = 0; i < keys->len; i++) {
		const char *key = keys->pdata[i];
		struct cold_record seen;
		int r = index_get_cold_record(engine->index, key, &seen);
		bool stored = r == 0 && (!content || (seen.id == content->id && content_flushed(content)));
		if (stored || r == -EIO || fsck_is_queued(engine->index, key))
			continue;
		if (repair)
			queue_key(engine, key);
		problem = (struct problem){"the cold tier lacks it, and it is not queued", "queued",
					   "--repair queues it"};
	}
	return problem;
}

/* With `repair` it needs the transaction. */
static struct problem fsck_judge(struct engine *engine, uint64_t ino, bool repair)
{
	struct index *index = engine->index;
	struct inode inode;
	struct entry entry;
	struct content content;
	if (index_get_inode(index, ino, &inode) < 0 || !inode.names)
		return (struct problem){0};
	if (ino != ROOT_INO &&
	    (index_get_entry(index, inode.parent, inode.name, &entry) < 0 || entry.ino != ino))
		return (struct problem){"its directory does not list it"};
	if (inode.content && index_get_content(index, inode.content, &content) < 0)
		return (struct problem){"the record of its bytes is missing"};
	if (inode.content && !content_flushed(&content) && content.copy.form == COPY_NONE)
		return (struct problem){"no tier has its bytes"};
	struct problem problem = {0};
	if (S_ISDIR(inode.attributes.mode))
		problem = fsck_judge_directory(engine, &inode, repair);
	if (!problem.problem && ino != ROOT_INO && names_type_is_stored(inode.attributes.mode))
		problem = fsck_judge_stored(engine, &inode, inode.content ? &content : NULL, repair);
	return problem;
}

static int fsck_records(struct fsck *fsck, uint64_t ino)
{
	struct engine *engine = fsck->engine;
	struct problem problem = fsck_judge(engine, ino, false);
	if (problem.problem) {
		TRANSACTION(engine->index);
		problem = fsck_judge(engine, ino, fsck->repair);
		TRY(index_commit(engine->index, fsck->err));
	}
	if (!problem.problem)
		return 0;
	g_autofree char *name = finding_name(engine, ino);
	const char *remedy = fsck->repair ? problem.done : problem.doable;
	finding_report(fsck->progress, name, fsck->repair && remedy, remedy ? remedy : REBUILD_REMEDY, "%s",
		       problem.problem);
	return 0;
}

static int fsck_visit(void *arg, const struct inode *inode)
{
	struct fsck *fsck = arg;
	struct content content;
	g_autofree char *key = NULL;
	if (!inode->names)
		return 0;
	TRY(fsck_records(fsck, inode->ino));
	if (inode->content && index_get_content(fsck->engine->index, inode->content, &content) == 0) {
		fsck->progress->files++;
		return fsck_copy(fsck, inode, &content);
	}
	if (S_ISDIR(inode->attributes.mode) && !inode->unlisted &&
	    names_key(fsck->engine->index, inode, &key) == 0)
		return fsck_cold(fsck, key);
	return 0;
}

int fsck_run(struct fsck *fsck)
{
	struct engine *engine = fsck->engine;
	fsck->progress->total_files = index_totals(engine->index).files;
	TRY(index_verify(engine->index, fsck->err));
	TRY(health_check_cold(engine, fsck->err)); /* A disk that has gone has not lost its files. */
	FOR_EACH_DRIVE (drive, engine)
		if (health_drive_is_failing(drive, fsck->err))
			return error_set(fsck->err, -EIO, "%s is failing, so it cannot be judged: %s",
					 drive_title(drive).text, fsck->err->text);
	TRY(walk_inodes(engine, fsck_visit, fsck, fsck->progress, fsck->err));
	TRY(fsck_flash(fsck));
	fsck->progress->files = index_totals(engine->index).files;
	if (index_is_damaged(engine->index))
		return index_refuse(engine->config->index_path, "a part of it cannot be read", fsck->err);
	return index_sync_all(engine->index, fsck->err);
}
