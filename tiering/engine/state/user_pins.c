#include "user_pins.h"

#include "index/namespace.h"
#include "index/saved.h"
#include "names.h"
#include "pin_table.h"
#include "rights.h"

#include <inttypes.h>

/* A text for each pin: these numbers, and then the user's groups. */
#define SAVED_NAME "user-pins-1"
enum field {
	INO,
	TIER,
	UNTIL_NS,
	BELOW_INO,
	HELD_BYTES,
	UID,
	GID,
	PRIVILEGED,
	GROUPS_KNOWN,
	FIELDS
};

struct user_pins {
	atomic_bool any;
	struct lock lock;
	GPtrArray *list;
};

GPtrArray *user_pins_new_list(void)
{
	return g_ptr_array_new_with_free_func(g_atomic_rc_box_release);
}

struct user_pin *user_pins_add_new(GPtrArray *list)
{
	g_ptr_array_add(list, g_atomic_rc_box_new0(struct user_pin));
	return list->pdata[list->len - 1];
}

void user_pins_add(GPtrArray *list, struct user_pin *pin)
{
	g_ptr_array_add(list, g_atomic_rc_box_acquire(pin));
}

static int user_pins_compare(const void *left, const void *right)
{
	const struct user_pin *a = *(struct user_pin *const *)left, *b = *(struct user_pin *const *)right;
	return (a->ino > b->ino) - (a->ino < b->ino);
}

void user_pins_sort(GPtrArray *list)
{
	g_ptr_array_sort(list, user_pins_compare);
}

static char *user_pin_encode(const struct user_pin *pin)
{
	const struct caller *user = &pin->user;
	const uint64_t fields[FIELDS] = {pin->ino,       pin->pinned.tier, (uint64_t)pin->pinned.until_ns,
					 pin->below_ino, pin->held_bytes,  user->uid,
					 user->gid,      user->privileged, user->groups_known};
	GString *text = g_string_new(NULL);
	for (unsigned i = 0; i < FIELDS + user->group_count; i++)
		g_string_append_printf(text, "%s%" PRIu64, i ? " " : "",
				       i < FIELDS ? fields[i] : user->groups[i - FIELDS]);
	return g_string_free(text, FALSE);
}

static void user_pin_decode(char *text, GPtrArray *list)
{
	uint64_t fields[FIELDS];
	for (unsigned i = 0; i < FIELDS; i++)
		fields[i] = g_ascii_strtoull(text, &text, 10);
	if (fields[TIER] >= LOCAL_TIERS || !fields[UNTIL_NS])
		return;
	struct user_pin *pin = user_pins_add_new(list);
	*pin = (struct user_pin){
		fields[INO],
		{(uint32_t)fields[TIER], (int64_t)fields[UNTIL_NS]},
		{(uint32_t)fields[UID], (uint32_t)fields[GID], fields[PRIVILEGED], fields[GROUPS_KNOWN]},
		fields[BELOW_INO],
		fields[HELD_BYTES]};
	while (*text && pin->user.group_count < CALLER_GROUPS_MAX)
		pin->user.groups[pin->user.group_count++] = (uint32_t)g_ascii_strtoull(text, &text, 10);
}

struct user_pins *user_pins_open(struct engine *engine)
{
	struct user_pins *user_pins = g_new(struct user_pins, 1);
	*user_pins = (struct user_pins){.lock = LOCK_OF_RANK(RANK_LEAF), .list = user_pins_new_list()};
	g_auto(GStrv) texts = NULL;
	if (index_get_saved(engine->index, SAVED_NAME, &texts) == 0)
		for (char **text = texts; *text; text++)
			user_pin_decode(*text, user_pins->list);
	user_pins->any = user_pins->list->len;
	return user_pins;
}

void user_pins_free(struct user_pins *user_pins)
{
	g_ptr_array_unref(user_pins->list);
	g_free(user_pins);
}

bool user_pins_any(struct engine *engine)
{
	return engine->user_pins->any;
}

GPtrArray *user_pins_list(struct engine *engine)
{
	LOCKED(&engine->user_pins->lock);
	return g_ptr_array_ref(engine->user_pins->list);
}

int user_pins_store(struct engine *engine, GPtrArray *list, struct error *err)
{
	g_auto(GStrv) texts = g_new0(char *, list->len + 1);
	for (unsigned i = 0; i < list->len; i++)
		texts[i] = user_pin_encode(list->pdata[i]);
	{
		TRANSACTION(engine->index);
		index_put_saved(engine->index, SAVED_NAME, texts);
		TRY(index_commit(engine->index, err));
	}
	{
		LOCKED(&engine->user_pins->lock);
		g_ptr_array_unref(engine->user_pins->list);
		engine->user_pins->list = g_ptr_array_ref(list);
		engine->user_pins->any = list->len;
	}
	return index_sync_all(engine->index, err);
}

/* Steps through the unexpired pins on one inode. `place` starts at 0. */
static struct user_pin *user_pins_next(const GPtrArray *list, uint64_t ino, unsigned *place)
{
	for (unsigned high = list->len; *place < high;) {
		unsigned middle = *place + (high - *place) / 2;
		if (((struct user_pin *)list->pdata[middle])->ino < ino)
			*place = middle + 1;
		else
			high = middle;
	}
	while (*place < list->len) {
		struct user_pin *pin = list->pdata[(*place)++];
		if (pin->ino != ino)
			break;
		if (!pin_has_expired(&pin->pinned))
			return pin;
	}
	return NULL;
}

struct user_pin *user_pins_at(const GPtrArray *list, uint64_t ino, uint32_t uid)
{
	struct user_pin *pin;
	for (unsigned place = 0; (pin = user_pins_next(list, ino, &place)) && pin->user.uid != uid;)
		;
	return pin;
}

uint64_t user_pins_nearest(struct engine *engine, uint64_t ino, uint32_t uid)
{
	g_autoptr(GPtrArray) list = user_pins_list(engine);
	while (ino && !user_pins_at(list, ino, uid))
		ino = names_parent(engine->index, ino);
	return ino;
}

static bool user_pin_holds(struct engine *engine, const GPtrArray *list, const struct user_pin *pin,
			   uint64_t ino)
{
	if (ino >= pin->below_ino)
		return false;
	for (struct inode inode; ino; ino = names_parent(engine->index, ino)) {
		if (index_get_inode(engine->index, ino, &inode) < 0 ||
		    !rights_may_read(&pin->user, &inode.attributes))
			return false;
		if (user_pins_at(list, ino, pin->user.uid))
			return ino == pin->ino;
	}
	return false;
}

const struct user_pin *user_pins_find(struct engine *engine, const GPtrArray *list, uint64_t ino)
{
	const struct user_pin *found = NULL, *pin;
	for (uint64_t above = ino; above; above = names_parent(engine->index, above))
		for (unsigned place = 0; (pin = user_pins_next(list, above, &place));)
			if ((!found || pin->pinned.tier < found->pinned.tier) &&
			    user_pin_holds(engine, list, pin, ino))
				found = pin;
	return found;
}
