#include "mover/placement/pins.h"

#include "base/text.h"
#include "mover/namespace/names.h"
#include "mover/placement/patrol.h"
#include "mover/placement/standing.h"

#define PINS_SHOWN 10000

struct listed_pin {
	uint64_t ino;
	struct pinned pinned;
};

struct pin_walk {
	struct tiers *tiers;
	uint64_t pinned_ino; /* Whose files are being walked; 0 for the rules'. */
	GHashTable *linked;  /* Inodes with several names. */
	pinned_fn *visit;
	void *arg;
};

static bool pins_collect(void *list, uint64_t ino, const struct pinned *pinned)
{
	g_array_append_vals(list, &(struct listed_pin){ino, *pinned}, 1);
	return true;
}

static GArray *pins_list(struct tiers *tiers)
{
	GArray *list = g_array_new(FALSE, FALSE, sizeof(struct listed_pin));
	index_scan_pins(tiers->index, pins_collect, list);
	return list;
}

static bool pin_has_expired(const struct pinned *pinned)
{
	return pinned->until_ns && pinned->until_ns <= clock_wall_ns();
}

struct pins *pins_open(struct tiers *tiers)
{
	g_autoptr(GArray) list = pins_list(tiers);
	struct pins *pins = g_new0(struct pins, 1);
	pthread_mutex_init(&pins->changing, NULL);
	pins->any = list->len;
	return pins;
}

uint64_t pins_find(struct tiers *tiers, uint64_t ino, struct pinned *ret)
{
	for (; ino && tiers->pins->any; ino = names_parent(tiers->index, ino))
		if (index_get_pin(tiers->index, ino, ret) == 0 && !pin_has_expired(ret))
			return ino;
	return 0;
}

/* With no `pinned`, deletes them. */
static int pins_store(struct tiers *tiers, const GArray *inodes, const struct pinned *pinned,
		      struct error *err)
{
	{
		TRANSACTION(tiers->index);
		for (unsigned i = 0; i < inodes->len; i++)
			index_set_pin(tiers->index, g_array_index(inodes, uint64_t, i), pinned);
		TRY(index_commit(tiers->index, err));
	}
	g_autoptr(GArray) list = pins_list(tiers);
	tiers->pins->any = list->len;
	patrol_soon(tiers);
	return index_sync(tiers->index, index_position(tiers->index), err);
}

int pins_add(struct tiers *tiers, const GArray *inodes, struct pinned pinned, struct error *err)
{
	return pins_store(tiers, inodes, &pinned, err);
}

int pins_remove(struct tiers *tiers, const GArray *inodes, struct error *err)
{
	g_autoptr(GHashTable) named = g_hash_table_new(NULL, NULL);
	for (unsigned i = 0; i < inodes->len; i++)
		g_hash_table_add(named, GSIZE_TO_POINTER(g_array_index(inodes, uint64_t, i)));
	g_autoptr(GArray) list = pins_list(tiers);
	g_autoptr(GArray) going = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	for (unsigned i = 0; i < list->len; i++) {
		const struct listed_pin *pin = &g_array_index(list, struct listed_pin, i);
		if (!pin_has_expired(&pin->pinned) && names_is_within(tiers->index, pin->ino, named))
			g_array_append_val(going, pin->ino);
	}
	TRY(pins_store(tiers, going, NULL, err));
	return (int)going->len;
}

int pins_tidy(struct tiers *tiers, struct error *err)
{
	g_autoptr(GArray) list = pins_list(tiers);
	g_autoptr(GArray) going = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	for (unsigned i = 0; i < list->len; i++) {
		const struct listed_pin *pin = &g_array_index(list, struct listed_pin, i);
		struct inode inode;
		if (pin_has_expired(&pin->pinned) ||
		    index_get_inode(tiers->index, pin->ino, &inode) == -ENOENT)
			g_array_append_val(going, pin->ino);
	}
	return going->len ? pins_store(tiers, going, NULL, err) : 0;
}

static int pins_visit(void *arg, const struct inode *inode, const struct content *content)
{
	struct pin_walk *walk = arg;
	struct standing standing = standing_of(walk->tiers, inode->ino);
	if (standing.pin == TIER_COLD || standing.pinned_ino != walk->pinned_ino || !inode->names ||
	    !walk_is_first_visit(walk->linked, inode))
		return 0;
	return walk->visit(walk->arg, inode, content, standing.pin);
}

static bool pins_rules_reach(void *arg, const struct inode *directory)
{
	struct pin_walk *walk = arg;
	g_autofree char *key = NULL;
	POLICY(policy, walk->tiers);
	return names_key(walk->tiers->index, directory, &key) == 0 &&
	       rules_reach_below(policy->rules, RULE_BIT(RULE_PIN), key);
}

int pins_walk(struct tiers *tiers, bool with_rules, pinned_fn *visit, void *arg, struct progress *progress,
	      struct error *err)
{
	g_autoptr(GArray) list = pins_list(tiers);
	g_autoptr(GHashTable) linked = g_hash_table_new(NULL, NULL);
	struct pin_walk walk = {tiers, 0, linked, visit, arg};
	for (unsigned i = 0; i < list->len; i++) {
		const struct listed_pin *pin = &g_array_index(list, struct listed_pin, i);
		walk.pinned_ino = pin->ino;
		if (!pin_has_expired(&pin->pinned))
			TRY(walk_files(tiers, pin->ino, pins_visit, &walk, progress, err));
	}
	walk.pinned_ino = 0;
	if (!with_rules || !rulebook_gives(tiers, RULE_BIT(RULE_PIN)))
		return 0;
	return walk_some_files(tiers, ROOT_INO, pins_rules_reach, pins_visit, &walk, progress, err);
}

static int pins_count(void *bytes, const struct inode *inode, const struct content *content, enum tier pin)
{
	((uint64_t *)bytes)[pin] += order_disk_bytes(content, pin);
	return 0;
}

int pins_measure(struct tiers *tiers, bool with_rules, uint64_t ret_bytes[LOCAL_TIERS],
		 struct progress *progress, struct error *err)
{
	ret_bytes[TIER_HOT] = ret_bytes[TIER_WARM] = 0;
	return pins_walk(tiers, with_rules, pins_count, ret_bytes, progress, err);
}

unsigned pins_describe(struct tiers *tiers, json_t *rows)
{
	g_autoptr(GArray) list = pins_list(tiers);
	unsigned shown = MIN(list->len, PINS_SHOWN);
	for (unsigned i = 0; i < shown; i++) {
		const struct listed_pin *pin = &g_array_index(list, struct listed_pin, i);
		g_autofree char *key = NULL;
		if (pin_has_expired(&pin->pinned) || names_key_of(tiers->index, pin->ino, &key) < 0)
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
