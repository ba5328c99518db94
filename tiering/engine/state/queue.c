#include "queue.h"

#include "base/key.h"
#include "change_watch.h"
#include "flushes.h"
#include "index/pending.h"
#include "live_policy.h"
#include "names.h"
#include "queue_state.h"
#include "queued.h"

/* The key's entry, or a new one, with one more change in it. */
static struct queued queue_touch(struct engine *engine, const char *key)
{
	POLICY(policy, engine);
	struct queued queued;
	if (index_get_queued(engine->index, key, &queued) < 0)
		queued = (struct queued){0};
	queued_touch(&queued, index_new_id(engine->index), clock_wall_ns(),
		     policy->config->writeback_delay_ns);
	return queued;
}

static void queue_store(struct engine *engine, const char *key, const struct queued *queued)
{
	struct queue *queue = engine->queue;
	index_put_queued(engine->index, key, queued);
	change_watch_note(engine, CHANGE_QUEUED, key);
	queue->inherited_seq = MIN(queue->inherited_seq, queued->first_seq);

	POLICY(policy, engine);
	int64_t due_ns = MIN(queued->due_ns, queued->changed_ns + policy->shortest_delay_ns);
	LOCKED(&queue->lock);
	if (!queue->oldest_ns)
		queue->oldest_ns = queued->since_ns;
	bool hurried = queued->forced || queue->flushes || queued->first_seq <= queue->hurry_seq;
	queue_wake_by(queue, hurried ? 0 : due_ns);
}

void queue_key(struct engine *engine, const char *key)
{
	if (!key[0])
		return; /* The root's own attributes stay in the index. */
	struct queued queued = queue_touch(engine, key);
	queue_store(engine, key, &queued);
}

int queue_inode(struct engine *engine, const struct inode *inode)
{
	g_autoptr(GPtrArray) keys = NULL;
	if (!names_type_is_stored(inode->attributes.mode))
		return 0;
	TRY(names_keys(engine->index, inode, &keys));
	for (unsigned i = 0; i < keys->len; i++)
		queue_key(engine, keys->pdata[i]);
	return 0;
}

#define AGE_LOOKS_MAX 1024

struct ageing {
	struct index *index;
	unsigned looks;
	uint64_t first_seq;
};

static bool queue_note_age(void *arg, const char *key, const struct queued *queued)
{
	struct ageing *ageing = arg;
	struct inode inode;
	if (++ageing->looks > AGE_LOOKS_MAX)
		ageing->first_seq = 0;
	else if (queued->first_seq < ageing->first_seq &&
		 names_resolve(ageing->index, key, &inode) != -ENOENT)
		ageing->first_seq = queued->first_seq;
	return ageing->first_seq;
}

/* The oldest upload waiting in a tree that is about to move, or `seq`. Where that is not quickly known, the
 * tree counts as older than anything; which holds back every removal, so it must be rare. */
static uint64_t queue_tree_age(struct engine *engine, const char *key, uint64_t seq)
{
	struct inode inode;
	struct ageing ageing = {engine->index, 0, seq};
	if (names_resolve(engine->index, key, &inode) < 0 ||
	    index_scan_queued(engine->index, key, NULL, queue_note_age, &ageing) < 0)
		return 0;
	return ageing.first_seq;
}

/* Makes `to` as old as any unflushed change to `from_key`, which may lie in a moved tree. */
static void queue_carry_age(struct engine *engine, const char *from_key, const char *to_key,
			    struct queued *to)
{
	uint64_t first_seq = key_is_directory(from_key) ? queue_tree_age(engine, from_key, to->seq) : to->seq;
	int64_t since_ns = to->since_ns;
	for (const char *end = from_key; *end;) {
		end = strchrnul(end, '/');
		end += *end == '/';
		g_autofree char *key = g_strndup(from_key, (size_t)(end - from_key));
		struct queued from;
		if (index_get_queued(engine->index, key, &from) == 0 && (from.tree || !*end)) {
			first_seq = MIN(first_seq, from.first_seq);
			since_ns = MIN(since_ns, from.since_ns);
		}
	}
	queued_carry(to, first_seq, since_ns);
	flushes_note_moved(engine->queue, from_key, to_key, first_seq);
}

void queue_link(struct engine *engine, const struct inode *inode, const char *new_key)
{
	g_autofree char *key = NULL;
	struct queued queued = queue_touch(engine, new_key);
	if (names_key(engine->index, inode, &key) == 0)
		queue_carry_age(engine, key, new_key, &queued);
	queue_store(engine, new_key, &queued);
}

void queue_rename(struct engine *engine, const char *from_key, const char *to_key)
{
	bool tree = key_is_directory(from_key);
	struct queued from = queue_touch(engine, from_key);
	if (tree)
		queued_mark_tree(&from);
	queue_store(engine, from_key, &from);

	struct queued to = queue_touch(engine, to_key);
	if (tree)
		queued_mark_tree(&to);
	queue_carry_age(engine, from_key, to_key, &to);
	queue_store(engine, to_key, &to);
}

void queue_follow(struct engine *engine, const char *key, const struct queued *cause)
{
	struct queued queued = queue_touch(engine, key);
	queued_carry(&queued, cause->first_seq, queued.since_ns);
	queue_store(engine, key, &queued);
}

void queue_inherit(struct engine *engine, const char *key, const struct queued *tree)
{
	struct queued queued = queue_touch(engine, key);
	queued_inherit(&queued, tree, key_is_directory(key));
	queue_store(engine, key, &queued);
}

void queue_parent_mtime(struct engine *engine, const char *key, const struct queued *child)
{
	g_autofree char *parent = key_parent(key);
	struct cold_record seen;
	struct inode inode;
	/* A directory that other S3 clients made is not given a marker for this alone. A real one has just
	 * taken the time of the upload. */
	if (!parent[0] || index_get_cold_record(engine->index, parent, &seen) < 0 || seen.object.guessed ||
	    seen.object.attributes.defaulted || names_resolve(engine->index, parent, &inode) < 0 ||
	    (engine->store->remote && inode.attributes.mtime_ns == seen.object.attributes.mtime_ns))
		return;
	queue_follow(engine, parent, child);
}

void queue_force(struct engine *engine, const char *key, bool tree)
{
	struct queued queued;
	if (index_get_queued(engine->index, key, &queued) == 0 && queued.forced)
		return;
	queued = queue_touch(engine, key);
	queued_force(&queued);
	if (tree && key_is_directory(key))
		queued_mark_tree(&queued);
	queue_store(engine, key, &queued);
}

void queue_leave_cold_key(struct engine *engine, const struct content *content)
{
	if (g_str_has_prefix(content->cold_key, HELD_PREFIX))
		queue_key(engine, content->cold_key);
}
