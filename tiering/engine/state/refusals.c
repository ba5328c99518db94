#include "refusals.h"

#include "base/clock.h"
#include "base/key.h"
#include "base/text.h"
#include "rights.h"

/* Longer than the pause between two retries. */
#define LAPSE_NS (120 * NS_PER_S)
#define UNDONE_KEPT 4096
#define SHOWN_MAX 20

struct refused {
	int code[REFUSAL_COUNT];
	int64_t noted_ns[REFUSAL_COUNT];
};

struct undone {
	char *key, *other_key, *text;
	GSList *told; /* The uids whose flushes have reported it. */
};

struct refusals {
	struct lock lock;
	atomic_int_fast64_t noted_ns; /* Of the latest, or 0. */
	int64_t swept_ns;
	GHashTable *directories; /* Of struct refused, by key. */
	uint64_t undone_count;
	GQueue undone; /* The latest first. */
};

struct refusals *refusals_new(void)
{
	struct refusals *refusals = g_new0(struct refusals, 1);
	refusals->lock = LOCK_OF_RANK(RANK_LEAF);
	refusals->directories = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	return refusals;
}

static void undone_free(void *arg)
{
	struct undone *undone = arg;
	g_free(undone->key);
	g_free(undone->other_key);
	g_free(undone->text);
	g_slist_free(undone->told);
	g_free(undone);
}

void refusals_free(struct refusals *refusals)
{
	g_hash_table_unref(refusals->directories);
	g_queue_clear_full(&refusals->undone, undone_free);
	g_free(refusals);
}

/* Accepts NULL. */
static int refused_code(const struct refused *refused, enum refusal refusal)
{
	return refused && clock_steady_ns() - refused->noted_ns[refusal] < LAPSE_NS ? refused->code[refusal]
										    : 0;
}

static gboolean refused_has_lapsed(void *key, void *refused, void *arg)
{
	for (int refusal = 0; refusal < REFUSAL_COUNT; refusal++)
		if (refused_code(refused, refusal))
			return false;
	return true;
}

static void refusals_sweep(struct refusals *refusals)
{
	g_hash_table_foreach_remove(refusals->directories, refused_has_lapsed, NULL);
	refusals->swept_ns = clock_steady_ns();
	if (!g_hash_table_size(refusals->directories))
		refusals->noted_ns = 0;
}

static void refusals_set(struct refusals *refusals, const char *directory_key, enum refusal refusal, int code)
{
	struct refused *refused = g_hash_table_lookup(refusals->directories, directory_key);
	if (!refused)
		g_hash_table_insert(refusals->directories, g_strdup(directory_key),
				    refused = g_new0(struct refused, 1));
	refused->code[refusal] = code;
	refusals->noted_ns = refused->noted_ns[refusal] = clock_steady_ns();
}

void refusals_note(struct engine *engine, const char *key, enum refusal refusal, int code)
{
	if (code == -EACCES && engine->store->squashed) /* That says nothing of the next user. */
		return;
	struct refusals *refusals = engine->refusals;
	g_autofree char *parent = key_parent(key);
	LOCKED(&refusals->lock);
	if (clock_steady_ns() - refusals->swept_ns > LAPSE_NS)
		refusals_sweep(refusals);
	refusals_set(refusals, parent, refusal, code);
	if (refusal == REFUSAL_PUT && key_is_directory(key))
		refusals_set(refusals, key, REFUSAL_TREE, code);
}

void refusals_note_success(struct engine *engine, const char *key, enum refusal refusal)
{
	if (!refusals_any(engine))
		return;
	g_autofree char *parent = key_parent(key);
	LOCKED(&engine->refusals->lock);
	struct refused *refused = g_hash_table_lookup(engine->refusals->directories, parent);
	/* A directory may be the one place there that credentials reach. */
	if (refused && !key_is_directory(key))
		refused->code[refusal] = 0;
	if ((refused = g_hash_table_lookup(engine->refusals->directories, key)))
		refused->code[REFUSAL_TREE] = 0;
}

static bool key_is_within(const char *key, const char *top)
{
	return key_is_directory(top) ? g_str_has_prefix(key, top) : g_str_equal(key, top);
}

static gboolean refused_is_within(void *key, void *refused, void *top)
{
	return key_is_within(key, top);
}

void refusals_forget(struct engine *engine, const char *key)
{
	LOCKED(&engine->refusals->lock);
	g_hash_table_foreach_remove(engine->refusals->directories, refused_is_within, (void *)key);
}

bool refusals_any(struct engine *engine)
{
	int64_t noted_ns = engine->refusals->noted_ns;
	return noted_ns && clock_steady_ns() - noted_ns < LAPSE_NS;
}

int refusals_expect(struct engine *engine, const char *key, enum refusal refusal)
{
	if (!refusals_any(engine))
		return 0;
	GHashTable *directories = engine->refusals->directories;
	g_autofree char *above = key_parent(key);
	LOCKED(&engine->refusals->lock);
	const struct refused *refused = g_hash_table_lookup(directories, above);
	TRY(refused_code(refused, refusal));
	TRY(refused_code(refused, REFUSAL_PUT));
	for (; above[0]; above[key_parent_bytes(above)] = '\0')
		TRY(refused_code(g_hash_table_lookup(directories, above), REFUSAL_TREE));
	return 0;
}

void refusals_note_undone(struct engine *engine, const char *key, const char *other_key, const char *text)
{
	struct refusals *refusals = engine->refusals;
	struct undone *undone = g_new(struct undone, 1);
	*undone = (struct undone){g_strdup(key), g_strdup(other_key), g_strdup(text)};
	LOCKED(&refusals->lock);
	refusals->undone_count++;
	g_queue_push_head(&refusals->undone, undone);
	if (refusals->undone.length > UNDONE_KEPT)
		undone_free(g_queue_pop_tail(&refusals->undone));
}

int refusals_take_undone(struct engine *engine, const char *key, const struct caller *user, struct error *err)
{
	g_autofree char *text = NULL, *first_key = NULL, *other_key = NULL;
	unsigned count = 0;
	lock_take(&engine->refusals->lock);
	for (GList *each = engine->refusals->undone.head; each; each = each->next) {
		struct undone *undone = each->data;
		void *uid = GUINT_TO_POINTER(caller_uid(user));
		if (g_slist_find(undone->told, uid) ||
		    (!key_is_within(undone->key, key) && !key_is_within(undone->other_key, key)))
			continue;
		undone->told = g_slist_prepend(undone->told, uid);
		g_free(text);
		g_free(first_key);
		g_free(other_key);
		text = g_strdup(undone->text);
		first_key = g_strdup(undone->key);
		other_key = g_strdup(undone->other_key);
		count++;
	}
	lock_release(&engine->refusals->lock);
	if (count && user &&
	    (count > 1 || !rights_may_see(engine->index, user, first_key) ||
	     !rights_may_see(engine->index, user, other_key)))
		return error_set(
			err, -EACCES,
			"changes there could not be stored, so they were undone; the mount's log names them");
	if (count > 1)
		return error_set(err, -EACCES, "%s; %u more %s undone, which the log names", text, count - 1,
				 count == 2 ? "change was" : "changes were");
	return count ? error_set(err, -EACCES, "%s", text) : 0;
}

static void describe_add(json_t *list, const char *raw)
{
	g_autofree char *text = text_escape(raw);
	json_array_append_new(list, json_string(text));
}

void refusals_describe(struct engine *engine, json_t *status, bool names)
{
	struct refusals *refusals = engine->refusals;
	LOCKED(&refusals->lock);
	refusals_sweep(refusals);
	json_object_set_new(status, "refusing_count", json_integer(g_hash_table_size(refusals->directories)));
	json_object_set_new(status, "undone_count", json_integer((json_int_t)refusals->undone_count));
	if (!names)
		return;
	json_t *refusing = json_array(), *undone = json_array();
	GHashTableIter directories;
	g_hash_table_iter_init(&directories, refusals->directories);
	for (void *key;
	     json_array_size(refusing) < SHOWN_MAX && g_hash_table_iter_next(&directories, &key, NULL);)
		describe_add(refusing, *(char *)key ? key : "./");
	for (GList *each = refusals->undone.head; each && json_array_size(undone) < SHOWN_MAX;
	     each = each->next)
		describe_add(undone, ((struct undone *)each->data)->text);
	json_object_set_new(status, "refusing", refusing);
	json_object_set_new(status, "recent_undone", undone);
}
