#include "pins.h"

#include "bulk_move.h"
#include "enforce.h"
#include "engine/state/constraints.h"
#include "engine/state/live_policy.h"
#include "engine/state/names.h"
#include "engine/state/pin_table.h"
#include "engine/state/user_pins.h"
#include "index/namespace.h"
#include "user_pinning.h"
#include "walk.h"

struct pin_walk {
	struct engine *engine;
	uint64_t pinned_ino; /* Whose files are being walked; 0 for the rules'. */
	uint32_t pinned_by;
	GHashTable *linked; /* Inodes with several names. */
	pinned_fn *visit;
	void *arg;
};

struct pins {
	struct lock changing;
	atomic_uint commands;
};

struct pins *pins_new(void)
{
	struct pins *pins = g_new0(struct pins, 1);
	pins->changing = LOCK_OF_RANK(RANK_COMMAND);
	return pins;
}

struct lock *pins_lock(struct engine *engine)
{
	return &engine->pins->changing;
}

void pins_count_command(struct engine *engine, int step)
{
	engine->pins->commands += (unsigned)step;
}

bool pins_are_being_moved(struct engine *engine)
{
	return engine->pins->commands;
}

static int pins_store(struct engine *engine, const GArray *inodes, const struct pinned *pinned,
		      struct error *err)
{
	int r = pin_table_store(engine, inodes, pinned, err);
	enforce_soon(engine);
	return r;
}

int pins_add(struct engine *engine, const GArray *inodes, struct pinned pinned, struct error *err)
{
	return pins_store(engine, inodes, &pinned, err);
}

int pins_remove(struct engine *engine, const GArray *inodes, const struct caller *user, struct error *err)
{
	g_autoptr(GHashTable) named = g_hash_table_new(NULL, NULL);
	for (unsigned i = 0; i < inodes->len; i++)
		g_hash_table_add(named, GSIZE_TO_POINTER(g_array_index(inodes, uint64_t, i)));
	int removed = user_pinning_remove(engine, named, user, err);
	if (removed < 0 || user)
		return removed;
	g_autoptr(GArray) list = pin_table_list(engine);
	g_autoptr(GArray) going = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	for (unsigned i = 0; i < list->len; i++) {
		const struct listed_pin *pin = &g_array_index(list, struct listed_pin, i);
		if (!pin_has_expired(&pin->pinned) && names_is_within(engine->index, pin->ino, named))
			g_array_append_val(going, pin->ino);
	}
	TRY(pins_store(engine, going, NULL, err));
	return removed + (int)going->len;
}

int pins_tidy(struct engine *engine, struct error *err)
{
	g_autoptr(GArray) list = pin_table_list(engine);
	g_autoptr(GArray) going = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	for (unsigned i = 0; i < list->len; i++) {
		const struct listed_pin *pin = &g_array_index(list, struct listed_pin, i);
		struct inode inode;
		if (pin_has_expired(&pin->pinned) ||
		    index_get_inode(engine->index, pin->ino, &inode) == -ENOENT)
			g_array_append_val(going, pin->ino);
	}
	TRY(user_pinning_remove(engine, NULL, NULL, err));
	return going->len ? pins_store(engine, going, NULL, err) : 0;
}

static int pins_visit(void *arg, const struct inode *inode, const struct content *content)
{
	struct pin_walk *walk = arg;
	struct constraints constraints = constraints_of(walk->engine, inode->ino);
	if (constraints.pin == TIER_COLD || constraints.pinned_ino != walk->pinned_ino ||
	    constraints.pinned_by != walk->pinned_by || !inode->names ||
	    !walk_is_first_visit(walk->linked, inode))
		return 0;
	return walk->visit(walk->arg, inode, content, &constraints);
}

static bool pins_rules_reach(void *arg, const struct inode *directory)
{
	struct pin_walk *walk = arg;
	g_autofree char *key = NULL;
	POLICY(policy, walk->engine);
	return names_key(walk->engine->index, directory, &key) == 0 &&
	       rules_reach_below(policy->rules, RULE_BIT(RULE_PIN), key);
}

static int pins_walk_users(struct pin_walk walk, struct progress *progress, struct error *err)
{
	g_autoptr(GPtrArray) list = user_pins_list(walk.engine);
	for (unsigned i = 0; i < list->len; i++) {
		const struct user_pin *pin = list->pdata[i];
		struct progress_part part = progress_part_of(progress, &pin->user);
		walk.pinned_ino = pin->ino;
		walk.pinned_by = pin->user.uid;
		if (!pin_has_expired(&pin->pinned))
			TRY(walk_files(walk.engine, pin->ino, pins_visit, &walk, &part.progress, err));
	}
	return 0;
}

int pins_walk(struct engine *engine, bool all, pinned_fn *visit, void *arg, struct progress *progress,
	      struct error *err)
{
	g_autoptr(GArray) list = pin_table_list(engine);
	g_autoptr(GHashTable) linked = g_hash_table_new(NULL, NULL);
	struct pin_walk walk = {engine, 0, CALLER_OPERATOR, linked, visit, arg};
	struct progress_part part = progress_part_of(progress, NULL);
	for (unsigned i = 0; i < list->len; i++) {
		const struct listed_pin *pin = &g_array_index(list, struct listed_pin, i);
		walk.pinned_ino = pin->ino;
		if (!pin_has_expired(&pin->pinned))
			TRY(walk_files(engine, pin->ino, pins_visit, &walk, &part.progress, err));
	}
	walk.pinned_ino = 0;
	if (all && live_policy_gives(engine, RULE_BIT(RULE_PIN)))
		TRY(walk_some_files(engine, ROOT_INO, pins_rules_reach, pins_visit, &walk, &part.progress,
				    err));
	return all ? pins_walk_users(walk, progress, err) : 0;
}

static int pins_count(void *bytes, const struct inode *inode, const struct content *content,
		      const struct constraints *constraints)
{
	((uint64_t *)bytes)[constraints->pin] +=
		MIN(bulk_move_disk_bytes(content, constraints->pin), constraints->pinned_bytes);
	return 0;
}

int pins_measure(struct engine *engine, bool all, uint64_t ret_bytes[LOCAL_TIERS], struct progress *progress,
		 struct error *err)
{
	ret_bytes[TIER_HOT] = ret_bytes[TIER_WARM] = 0;
	return pins_walk(engine, all, pins_count, ret_bytes, progress, err);
}
