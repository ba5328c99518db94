#include "holds.h"

#include "base/key.h"
#include "engine/state/names.h"
#include "engine/state/queued.h"
#include "engine/state/related.h"

/* Beside those of related.h: a rename's source and its destination, in whichever order they were queued. */
#define GROUP_CONTENT 'c'

struct offer {
	char *key;
	uint64_t seq, bytes;
	int64_t changed_ns;
};

/* The oldest uploads in one group. */
struct group {
	const struct holder *lacks_room, *other;
	uint64_t lacks_room_seq, other_seq;
	/* Of all that lack room. */
	uint64_t needed_bytes;
	int64_t failed_ns; /* The earliest. */
	GArray *offers;
};

struct holds {
	struct engine *engine;
	GHashTable *groups, *holders; /* By name, and by key. */
	bool wants_room;
};

static void group_free(void *arg)
{
	struct group *group = arg;
	for (unsigned i = 0; group->offers && i < group->offers->len; i++)
		g_free(g_array_index(group->offers, struct offer, i).key);
	g_clear_pointer(&group->offers, g_array_unref);
	g_free(group);
}

struct holds *holds_new(struct engine *engine)
{
	struct holds *holds = g_new0(struct holds, 1);
	holds->engine = engine;
	holds->groups = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, group_free);
	holds->holders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	return holds;
}

void holds_free(struct holds *holds)
{
	g_hash_table_unref(holds->groups);
	g_hash_table_unref(holds->holders);
	g_free(holds);
}

static const struct holder *holds_keep(struct holds *holds, const struct holder *cause)
{
	struct holder *holder = g_hash_table_lookup(holds->holders, cause->key);
	if (!holder) {
		holder = g_new(struct holder, 1);
		*holder = (struct holder){g_strdup(cause->key), cause->queued, cause->deferred};
		g_hash_table_insert(holds->holders, holder->key, holder);
	}
	return holder;
}

static char *holds_content_group(uint64_t content)
{
	return g_strdup_printf("%c%" PRIx64, GROUP_CONTENT, content);
}

void holds_add(struct holds *holds, const struct task *upload, const struct holder *cause, uint64_t content,
	       uint64_t needed_bytes)
{
	bool lacks_room = queued_failure(&cause->queued) == FAILURE_NO_ROOM;
	g_autoptr(GPtrArray) names = related_groups(upload->key, 0);
	if (content)
		g_ptr_array_add(names, holds_content_group(content));
	holds->wants_room |= lacks_room;
	for (unsigned i = 0; i < names->len; i++) {
		const char *name = names->pdata[i];
		struct group *group = g_hash_table_lookup(holds->groups, name);
		if (!group) {
			group = g_new(struct group, 1);
			*group = (struct group){NULL, NULL, UINT64_MAX, UINT64_MAX, .failed_ns = INT64_MAX};
			g_hash_table_insert(holds->groups, g_strdup(name), group);
		}
		uint64_t seq = name[0] == GROUP_CONTENT ? 0 : upload->queued.first_seq;
		uint64_t *oldest_seq = lacks_room ? &group->lacks_room_seq : &group->other_seq;
		if (seq < *oldest_seq) {
			*oldest_seq = seq;
			*(lacks_room ? &group->lacks_room : &group->other) = holds_keep(holds, cause);
		}
		if (lacks_room) {
			group->needed_bytes += needed_bytes;
			group->failed_ns = MIN(group->failed_ns, cause->queued.failed_ns);
		}
	}
}

bool holds_want_room(const struct holds *holds)
{
	return holds->wants_room;
}

/* How much of the key is directories that still exist. */
static size_t holds_kept_bytes(struct index *index, const char *key)
{
	struct inode inode;
	g_autofree char *above = key_parent(key);
	while (above[0] && names_resolve(index, above, &inode) < 0)
		above[key_parent_bytes(above)] = '\0';
	return strlen(above);
}

struct hold holds_find(struct holds *holds, const struct task *removal, const struct cold_record *seen)
{
	struct hold hold = {0};
	if (!g_hash_table_size(holds->groups) || g_str_has_prefix(removal->key, STORE_PRIVATE))
		return hold;
	g_autoptr(GPtrArray) names =
		related_groups(removal->key, holds_kept_bytes(holds->engine->index, removal->key));
	g_ptr_array_insert(names, 0, holds_content_group(seen->id));
	for (unsigned i = 0; i < names->len; i++) {
		const char *name = names->pdata[i];
		struct group *group = g_hash_table_lookup(holds->groups, name);
		if (group && group->other_seq < removal->queued.seq)
			return (struct hold){group->other, name[0] == GROUP_NAME};
		/* Of several groups, the one that needs most has most of the new checkpoint. */
		if (group && group->lacks_room_seq < removal->queued.seq &&
		    (!hold.holder || (hold.group && group->needed_bytes > hold.group->needed_bytes)))
			hold = (struct hold){group->lacks_room, name[0] == GROUP_NAME,
					     name[0] == GROUP_CONTENT ? NULL : group};
	}
	return hold;
}

void holds_offer(struct hold hold, const struct task *removal, uint64_t bytes)
{
	if (!hold.group)
		return;
	if (!hold.group->offers)
		hold.group->offers = g_array_new(FALSE, FALSE, sizeof(struct offer));
	struct offer offer = {g_strdup(removal->key), removal->queued.first_seq, bytes,
			      removal->queued.changed_ns};
	g_array_append_val(hold.group->offers, offer);
}

static int offer_compare(const void *a, const void *b)
{
	uint64_t a_seq = ((const struct offer *)a)->seq, b_seq = ((const struct offer *)b)->seq;
	return (a_seq > b_seq) - (a_seq < b_seq);
}

/* How many of the group's offers would let its uploads through; 0 if not even all. */
static unsigned group_count_enough(struct group *group, struct store *store)
{
	uint64_t total_bytes, free_bytes, offered_bytes = 0;
	/* Under a quota there is no telling. The new files are then taken to be less than twice the old. */
	if (store->ops->space(store, &total_bytes, &free_bytes) < 0 || free_bytes >= group->needed_bytes)
		free_bytes = group->needed_bytes / 2;
	g_array_sort(group->offers, offer_compare);
	for (unsigned i = 0; i < group->offers->len; i++) {
		offered_bytes += g_array_index(group->offers, struct offer, i).bytes;
		if (free_bytes + offered_bytes >= group->needed_bytes)
			return i + 1;
	}
	return 0;
}

GPtrArray *holds_choose_offers(struct holds *holds, int64_t since_ns, int64_t *ret_retry_ns)
{
	GPtrArray *keys = g_ptr_array_new_with_free_func(g_free);
	GHashTableIter groups;
	g_hash_table_iter_init(&groups, holds->groups);
	for (void *value; !keys->len && g_hash_table_iter_next(&groups, NULL, &value);) {
		struct group *group = value;
		unsigned count = group->offers ? group_count_enough(group, holds->engine->store) : 0;
		if (!count)
			continue;
		int64_t retry_ns =
			MAX(since_ns, g_array_index(group->offers, struct offer, count - 1).changed_ns);
		if (group->failed_ns < retry_ns) {
			*ret_retry_ns = MAX(*ret_retry_ns, retry_ns);
			continue;
		}
		for (unsigned i = 0; i < count; i++)
			g_ptr_array_add(keys, g_strdup(g_array_index(group->offers, struct offer, i).key));
	}
	return keys;
}
