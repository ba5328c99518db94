#include "pins.h"

#include "base/text.h"
#include "bulk_move.h"
#include "enforce.h"
#include "engine/state/constraints.h"
#include "engine/state/live_policy.h"
#include "engine/state/names.h"
#include "engine/state/pin_table.h"
#include "index/namespace.h"
#include "walk.h"

#define PINS_SHOWN 10000

struct pin_walk {
	struct engine *engine;
	uint64_t pinned_ino; /* Whose files are being walked; 0 for the rules'. */
	GHashTable *linked;  /* Inodes with several names. */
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

int pins_remove(struct engine *engine, const GArray *inodes, struct error *err)
{
	g_autoptr(GHashTable) named = g_hash_table_new(NULL, NULL);
	for (unsigned i = 0; i < inodes->len; i++)
		g_hash_table_add(named, GSIZE_TO_POINTER(g_array_index(inodes, uint64_t, i)));
	g_autoptr(GArray) list = pin_table_list(engine);
	g_autoptr(GArray) going = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	for (unsigned i = 0; i < list->len; i++) {
		const struct listed_pin *pin = &g_array_index(list, struct listed_pin, i);
		if (!pin_has_expired(&pin->pinned) && names_is_within(engine->index, pin->ino, named))
			g_array_append_val(going, pin->ino);
	}
	TRY(pins_store(engine, going, NULL, err));
	return (int)going->len;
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
	return going->len ? pins_store(engine, going, NULL, err) : 0;
}

static int pins_visit(void *arg, const struct inode *inode, const struct content *content)
{
	struct pin_walk *walk = arg;
	struct constraints constraints = constraints_of(walk->engine, inode->ino);
	if (constraints.pin == TIER_COLD || constraints.pinned_ino != walk->pinned_ino || !inode->names ||
	    !walk_is_first_visit(walk->linked, inode))
		return 0;
	return walk->visit(walk->arg, inode, content, constraints.pin);
}

static bool pins_rules_reach(void *arg, const struct inode *directory)
{
	struct pin_walk *walk = arg;
	g_autofree char *key = NULL;
	POLICY(policy, walk->engine);
	return names_key(walk->engine->index, directory, &key) == 0 &&
	       rules_reach_below(policy->rules, RULE_BIT(RULE_PIN), key);
}

int pins_walk(struct engine *engine, bool with_rules, pinned_fn *visit, void *arg, struct progress *progress,
	      struct error *err)
{
	g_autoptr(GArray) list = pin_table_list(engine);
	g_autoptr(GHashTable) linked = g_hash_table_new(NULL, NULL);
	struct pin_walk walk = {engine, 0, linked, visit, arg};
	for (unsigned i = 0; i < list->len; i++) {
		const struct listed_pin *pin = &g_array_index(list, struct listed_pin, i);
		walk.pinned_ino = pin->ino;
		if (!pin_has_expired(&pin->pinned))
			TRY(walk_files(engine, pin->ino, pins_visit, &walk, progress, err));
	}
	walk.pinned_ino = 0;
	if (!with_rules || !live_policy_gives(engine, RULE_BIT(RULE_PIN)))
		return 0;
	return walk_some_files(engine, ROOT_INO, pins_rules_reach, pins_visit, &walk, progress, err);
}

static int pins_count(void *bytes, const struct inode *inode, const struct content *content, enum tier pin)
{
	((uint64_t *)bytes)[pin] += bulk_move_disk_bytes(content, pin);
	return 0;
}

int pins_measure(struct engine *engine, bool with_rules, uint64_t ret_bytes[LOCAL_TIERS],
		 struct progress *progress, struct error *err)
{
	ret_bytes[TIER_HOT] = ret_bytes[TIER_WARM] = 0;
	return pins_walk(engine, with_rules, pins_count, ret_bytes, progress, err);
}

unsigned pins_describe(struct engine *engine, json_t *rows)
{
	g_autoptr(GArray) list = pin_table_list(engine);
	unsigned shown = MIN(list->len, PINS_SHOWN);
	for (unsigned i = 0; i < shown; i++) {
		const struct listed_pin *pin = &g_array_index(list, struct listed_pin, i);
		g_autofree char *key = NULL;
		if (pin_has_expired(&pin->pinned) || names_key_of(engine->index, pin->ino, &key) < 0)
			continue;
		g_autofree char *path = text_escape(*key ? key : "./");
		double left_s = (double)(pin->pinned.until_ns - clock_wall_ns()) / NS_PER_S;
		json_array_append_new(rows,
				      json_pack("{ss,ss,so}", "pin", path, "tier",
						tier_name(pin->pinned.tier), "expires_in_s",
						pin->pinned.until_ns ? json_real(left_s) : json_null()));
	}
	return list->len - shown;
}
