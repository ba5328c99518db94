#include "corrections.h"

#include <xxhash.h>

/* A thread comes back at once, so only the latest few matter. */
#define REMEMBERED 4096

struct corrections {
	atomic_int_fast64_t directory_ns;
	struct lock lock;
	uint64_t sent_back[REMEMBERED];
	unsigned next;
};

struct corrections *corrections_new(void)
{
	struct corrections *corrections = g_new0(struct corrections, 1);
	corrections->lock = LOCK_OF_RANK(RANK_LEAF);
	return corrections;
}

void corrections_note_directory(struct engine *engine, int64_t corrected_ns)
{
	engine->corrections->directory_ns = corrected_ns;
}

int64_t corrections_latest_directory_ns(struct engine *engine)
{
	return engine->corrections->directory_ns;
}

bool corrections_send_back(const struct call *call, uint64_t ino, int64_t corrected_ns)
{
	struct corrections *corrections = call->engine->corrections;
	const uint64_t identity[] = {call->uid, call->thread, ino, (uint64_t)corrected_ns};
	uint64_t hash = XXH3_64bits(identity, sizeof(identity));
	LOCKED(&corrections->lock);
	for (unsigned i = 0; i < REMEMBERED; i++)
		if (corrections->sent_back[i] == hash)
			return false;
	corrections->sent_back[corrections->next++ % REMEMBERED] = hash;
	return true;
}
