#include "recent.h"

#include "base/scope.h"

#include <stdatomic.h>

#define LOCKS 64
#define UNSETTLED UINT64_MAX

struct slot {
	uint64_t key;
	uint64_t changed_mark;
	size_t bytes;
	char value[RECENT_VALUE_BYTES];
};

struct recent {
	atomic_uint_fast64_t mark;
	GArray *unsettled; /* Keys, one for each such slot. */
	pthread_mutex_t locks[LOCKS];
	size_t count;
	struct slot slots[];
};

struct recent *recent_new(uint64_t memory_bytes)
{
	size_t count = MAX(memory_bytes / sizeof(struct slot) / LOCKS, 1) * LOCKS;
	struct recent *recent = g_malloc0(sizeof(*recent) + count * sizeof(struct slot));
	recent->count = count;
	recent->unsettled = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	for (int i = 0; i < LOCKS; i++)
		pthread_mutex_init(&recent->locks[i], NULL);
	return recent;
}

void recent_free(struct recent *recent)
{
	g_array_unref(recent->unsettled);
	g_free(recent);
}

size_t recent_get(struct recent *recent, uint64_t key, bool in_transaction, char value[RECENT_VALUE_BYTES])
{
	const struct slot *slot = &recent->slots[key % recent->count];
	LOCKED(&recent->locks[key % LOCKS]);
	if (slot->key != key || (slot->changed_mark == UNSETTLED && !in_transaction))
		return 0;
	memcpy(value, slot->value, slot->bytes);
	return slot->bytes;
}

static void slot_fill(struct slot *slot, uint64_t key, const char *value, size_t bytes)
{
	slot->key = key;
	slot->bytes = bytes <= RECENT_VALUE_BYTES ? bytes : 0;
	memcpy(slot->value, value, slot->bytes);
}

uint64_t recent_mark(struct recent *recent)
{
	return recent->mark;
}

void recent_offer(struct recent *recent, uint64_t key, uint64_t mark, const char *value, size_t bytes)
{
	struct slot *slot = &recent->slots[key % recent->count];
	LOCKED(&recent->locks[key % LOCKS]);
	if (slot->changed_mark <= mark)
		slot_fill(slot, key, value, bytes);
}

void recent_change(struct recent *recent, uint64_t key, const char *value, size_t bytes)
{
	struct slot *slot = &recent->slots[key % recent->count];
	LOCKED(&recent->locks[key % LOCKS]);
	if (slot->changed_mark != UNSETTLED)
		g_array_append_val(recent->unsettled, key);
	slot->changed_mark = UNSETTLED;
	slot_fill(slot, key, value, bytes);
}

void recent_settle(struct recent *recent, bool committed)
{
	uint64_t mark = recent->unsettled->len ? ++recent->mark : 0;
	for (unsigned i = 0; i < recent->unsettled->len; i++) {
		uint64_t key = g_array_index(recent->unsettled, uint64_t, i);
		struct slot *slot = &recent->slots[key % recent->count];
		LOCKED(&recent->locks[key % LOCKS]);
		slot->changed_mark = mark;
		slot->bytes = committed ? slot->bytes : 0;
	}
	g_array_set_size(recent->unsettled, 0);
}
