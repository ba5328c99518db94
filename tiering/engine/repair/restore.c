/* Giving listed files what a backup, or their own objects, say about them. The cold tier always wins. */
#include "restore.h"

#include "backup_file.h"
#include "base/crash.h"
#include "base/key.h"
#include "base/pool.h"
#include "engine/commands/walk.h"
#include "engine/core/health.h"
#include "engine/namespace/external.h"
#include "engine/state/content.h"
#include "engine/state/names.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "index/saved.h"

#include <linux/limits.h>

/* How far the store's clock may be behind ours: S3 refuses requests beyond this. */
#define CLOCK_SKEW_NS (15 * 60 * NS_PER_S)
#define STATS_AT_ONCE 256

struct restore {
	struct engine *engine;
	struct progress *progress;
	GArray *orphans;
	int64_t time_ns;
	atomic_int failure;
	struct error *err;
	uint64_t ino; /* The inode that is still what the latest entry describes, or 0. */
	bool exact;   /* And not merely in size and time. */
};

static int64_t restore_number(const json_t *line, const char *field)
{
	return json_integer_value(json_object_get(line, field));
}

static bool restore_is_valid_key(const char *key)
{
	g_auto(GStrv) names = key && strlen(key) < KEY_BYTES ? g_strsplit(key, "/", -1) : NULL;
	for (char **name = names; name && *name; name++)
		if (strlen(*name) > NAME_MAX || !strcmp(*name, ".") || !strcmp(*name, "..") ||
		    (!**name && name[1]))
			return false;
	return names && !g_str_has_prefix(key, STORE_PRIVATE);
}

static bool restore_has_version(struct restore *restore, const char *key, const json_t *line)
{
	g_autofree char *version = backup_bytes(line, "version");
	struct cold_record seen;
	struct queued queued;
	return version && index_get_cold_record(restore->engine->index, key, &seen) == 0 &&
	       store_compare(restore->engine->store, version, seen.object.version) >= LIKENESS_REWRITTEN &&
	       index_get_queued(restore->engine->index, key, &queued) == -ENOENT;
}

static bool restore_looks_like(struct restore *restore, const struct inode *inode, uint64_t size_bytes,
			       int64_t mtime_ns)
{
	struct content content;
	return inode->content && index_get_content(restore->engine->index, inode->content, &content) == 0 &&
	       content.size_bytes == size_bytes && inode->attributes.mtime_ns == mtime_ns;
}

/* Only in place of a guess. It is what the cold tier holds already, so nothing is queued. */
static void restore_attributes(struct engine *engine, const char *key, struct inode *inode,
			       const struct attributes *attributes)
{
	struct cold_record seen;
	struct queued queued;
	bool stored = index_get_cold_record(engine->index, key, &seen) == 0;
	if ((attributes->mode & S_IFMT) != (inode->attributes.mode & S_IFMT) ||
	    (stored && (!seen.object.guessed || index_get_queued(engine->index, key, &queued) == 0)) ||
	    (!stored && !key_is_directory(key)))
		return;
	inode->attributes = seen.object.attributes = *attributes;
	seen.object.guessed = false;
	index_put_inode(engine->index, inode);
	if (stored)
		index_put_cold_record(engine->index, key, &seen);
}

/* Gives a FIFO, socket or device a name, if that is free. Returns whether it now has it. */
static bool restore_name_special(struct index *index, const char *key, struct inode *inode)
{
	g_autofree char *above = key_parent(key);
	g_autofree char *name = key_name(key);
	struct inode parent, present;
	struct entry entry;
	if (key_is_directory(key) || names_resolve(index, above, &parent) < 0 || parent.unlisted)
		return false;
	if (names_child(index, parent.ino, name, &entry, &present) == 0) {
		bool same = present.attributes.mode == inode->attributes.mode;
		*inode = present;
		return same;
	}
	names_add(index, &parent, name, names_cookie_found(index_new_id(index)), inode);
	index_put_inode(index, &parent);
	index_put_inode(index, inode);
	return true;
}

/* A pin says nothing about a file's bytes, so it goes to whatever has the name. */
static void restore_pin(struct index *index, uint64_t ino, const json_t *line)
{
	const char *name = json_string_value(json_object_get(line, "pin"));
	int tier = tier_from_name(name ? name : "");
	struct pinned present;
	if ((tier == TIER_HOT || tier == TIER_WARM) && index_get_pin(index, ino, &present) == -ENOENT)
		index_set_pin(index, ino, &(struct pinned){tier, restore_number(line, "pin_until_ns")});
}

static void restore_entry(struct restore *restore, const char *key, const json_t *line)
{
	struct index *index = restore->engine->index;
	struct attributes attributes = {restore_number(line, "mode"), restore_number(line, "uid"),
					restore_number(line, "gid"), restore_number(line, "stored_mtime_ns")};
	if (json_object_get(line, "acls") &&
	    acl_parse(json_string_value(json_object_get(line, "acls")), &attributes))
		attributes.mode = restore_number(line, "mode_with_acls");
	struct inode inode;
	uint32_t mode = attributes.mode;
	if (S_ISFIFO(mode) || S_ISSOCK(mode) || S_ISCHR(mode) || S_ISBLK(mode)) {
		names_init_inode(&inode, index_new_id(index), &attributes);
		inode.rdev = (uint32_t)restore_number(line, "rdev");
		restore->ino = restore_name_special(index, key, &inode) ? inode.ino : 0;
		return;
	}
	if (names_resolve(index, key, &inode) < 0)
		return;
	restore_pin(index, inode.ino, line);
	bool same_version = restore_has_version(restore, key, line);
	if (!same_version && !key_is_directory(key) &&
	    !restore_looks_like(restore, &inode, (uint64_t)restore_number(line, "size_bytes"),
				restore_number(line, "mtime_ns")))
		return;
	restore->ino = inode.ino;
	restore->exact = same_version || !json_object_get(line, "version");
	restore_attributes(restore->engine, key, &inode, &attributes);
}

static void restore_xattr(struct restore *restore, struct inode *inode, const json_t *line)
{
	struct index *index = restore->engine->index;
	g_autofree char *name = backup_bytes(line, "xattr");
	const char *text = json_string_value(json_object_get(line, "value"));
	g_autoptr(GBytes) present = NULL;
	if (!name || !text || strlen(name) > XATTR_NAME_MAX ||
	    index_get_xattr(index, inode->ino, name, &present) != -ENOENT)
		return;
	size_t bytes;
	g_autofree unsigned char *value = g_base64_decode(text, &bytes);
	index_put_xattr(index, inode->ino, name, value, MIN(bytes, XATTR_SIZE_MAX));
	inode->has_xattrs = true;
	index_put_inode(index, inode);
}

/* In the cold tier each name is an object of its own. Two become one file only if neither has changed. */
static void restore_link(struct restore *restore, struct inode *inode, const char *key, const json_t *line)
{
	struct index *index = restore->engine->index;
	if (!names_type_is_stored(inode->attributes.mode)) {
		restore_name_special(index, key, inode);
		return;
	}
	struct inode twin, parent;
	struct content content = {0};
	struct entry entry;
	struct cold_record seen;
	struct queued queued;
	if (!restore->exact || key_is_directory(key) || names_resolve(index, key, &twin) < 0 ||
	    twin.ino == inode->ino || twin.names != 1 || !twin.content != !inode->content ||
	    index_get_cold_record(index, key, &seen) < 0 ||
	    index_get_queued(index, key, &queued) != -ENOENT ||
	    (inode->content &&
	     (index_get_content(index, inode->content, &content) < 0 || !content_flushed(&content))))
		return;
	if (json_object_get(line, "version")
		    ? !restore_has_version(restore, key, line)
		    : !restore_looks_like(restore, &twin, content.size_bytes, inode->attributes.mtime_ns))
		return;
	if (index_get_inode(index, twin.parent, &parent) < 0 ||
	    index_get_entry(index, parent.ino, twin.name, &entry) < 0)
		return;
	names_remove(index, &parent, &entry, &twin);
	names_add(index, &parent, entry.name, entry.cookie, inode);
	index_put_inode(index, &twin);
	index_put_inode(index, &parent);
	index_put_inode(index, inode);
	seen.id = inode->content ? inode->content : inode->ino;
	seen.generation = inode->content ? content.generation : GENERATION_IMPORTED;
	seen.object.attributes = inode->attributes;
	seen.object.guessed = false;
	index_put_cold_record(index, key, &seen);
	g_array_append_val(restore->orphans, twin.ino);
}

static int restore_apply(struct restore *restore, const json_t *line)
{
	struct engine *engine = restore->engine;
	g_autofree char *path = backup_bytes(line, "path");
	g_autofree char *link = backup_bytes(line, "link");
	struct inode inode;
	TRANSACTION(engine->index);
	if (json_object_get(line, "path")) {
		restore->ino = 0;
		if (restore_is_valid_key(path))
			restore_entry(restore, path, line);
		restore->progress->changed += restore->ino != 0;
		restore->progress->removed += restore->ino == 0;
	} else if (restore->ino && index_get_inode(engine->index, restore->ino, &inode) == 0) {
		if (restore_is_valid_key(link))
			restore_link(restore, &inode, link, line);
		restore_xattr(restore, &inode, line);
	}
	return index_commit(engine->index, restore->err);
}

static int restore_line(void *arg, const json_t *line)
{
	struct restore *restore = arg;
	TRY(restore_apply(restore, line));
	external_reap(restore->engine, restore->orphans);
	return restore->progress->report(restore->progress) ? 0 : -ECANCELED;
}

static int restore_note_time(void *arg, const json_t *line)
{
	if (json_object_get(line, "format"))
		((struct restore *)arg)->time_ns = restore_number(line, "time_ns");
	return 0;
}

struct stat_task {
	struct restore *restore;
	char *key;
};

static int restore_ask(struct engine *engine, const char *key, struct error *err)
{
	struct object object;
	int r;
	struct cold_wait wait = {0};
	do
		r = engine->store->ops->stat(engine->store, key, &object, NULL, err);
	while (health_retry_cold(engine, &r, &wait, err));
	if (r < 0 || object.guessed || object.attributes.defaulted)
		return r == -ENOENT || r == -EACCES ? 0 : r;
	TRANSACTION(engine->index);
	struct inode inode;
	if (names_resolve(engine->index, key, &inode) == 0)
		restore_attributes(engine, key, &inode, &object.attributes);
	return index_commit(engine->index, err);
}

static void restore_run_stat(void *arg)
{
	g_autofree struct stat_task *stat_task = arg;
	g_autofree char *key = stat_task->key;
	struct restore *restore = stat_task->restore;
	struct error err;
	int r = restore->failure ? 0 : restore_ask(restore->engine, key, &err);
	if (r < 0 && atomic_compare_exchange_strong(&restore->failure, &(int){0}, r))
		*restore->err = err;
}

static int restore_consider(void *arg, const struct inode *inode)
{
	struct restore *restore = arg;
	struct engine *engine = restore->engine;
	g_autofree char *key = NULL;
	struct cold_record seen;
	if ((inode->content && inode->attributes.mtime_ns < restore->time_ns - CLOCK_SKEW_NS) ||
	    names_key(engine->index, inode, &key) < 0 ||
	    index_get_cold_record(engine->index, key, &seen) < 0 || !seen.object.guessed)
		return 0;
	if (pool_load(engine->fetch_pool, URGENCY_DEMAND) >= STATS_AT_ONCE)
		pool_drain(engine->fetch_pool);
	struct stat_task *stat_task = g_new(struct stat_task, 1);
	*stat_task = (struct stat_task){restore, g_steal_pointer(&key)};
	pool_submit(engine->fetch_pool, URGENCY_DEMAND, restore_run_stat, stat_task);
	return restore->failure;
}

/* A listing of S3 has no modes, but each object that a mount wrote does. Those stored since the backup are
 * asked, as are directories, for which a listing has no time. */
static int restore_from_objects(struct restore *restore)
{
	int r = walk_inodes(restore->engine, restore_consider, restore, restore->progress,
			    &(struct error){""});
	pool_drain(restore->engine->fetch_pool);
	return restore->failure ? restore->failure : r;
}

int restore_backup(struct engine *engine, const char *node, int64_t *ret_ns, struct progress *progress,
		   struct error *err)
{
	g_autoptr(GArray) orphans = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct restore restore = {engine, progress, orphans, .err = err};
	/* The hot tier's is never the older. Nothing is applied until all of one has been read. */
	struct backup_source source = {engine, node, .local = true};
	int r = backup_read(&source, restore_note_time, &restore, err);
	if (r < 0 && r != -EPROTO) {
		struct error local_err = *err;
		int local_result = r;
		source.local = false;
		if ((r = backup_read(&source, restore_note_time, &restore, err)) == -ENOENT)
			return error_set(err, local_result, "%s", local_err.text);
	}
	TRY(r);
	*ret_ns = restore.time_ns;
	if (engine->store->remote)
		TRY(restore_from_objects(&restore));
	CRASH_POINT("restore.verified");
	return backup_read(&source, restore_line, &restore, err);
}
