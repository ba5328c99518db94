#include "cold_record.h"

#include "base/clock.h"
#include "change_watch.h"
#include "claim.h"
#include "content.h"
#include "index/contents.h"
#include "index/pending.h"
#include "names.h"
#include "queue.h"

#include <xxhash.h>

/* It names the node and the key, so that it means nothing on an object that someone has moved. */
struct write_id cold_record_write_id(struct engine *engine, const char *key, uint64_t id, uint64_t generation)
{
	struct write_id write_id;
	uint64_t owner = XXH3_64bits_withSeed(key, strlen(key), g_ascii_strtoull(engine->node, NULL, 16));
	snprintf(write_id.text, sizeof(write_id.text), "%" PRIx64 "-%" PRIx64 "-%" PRIx64, owner, id,
		 generation);
	return write_id;
}

bool cold_record_recognise(struct engine *engine, const char *key, const char *write_id,
			   struct cold_record *seen)
{
	g_auto(GStrv) parts = g_strsplit(write_id, "-", 3);
	if (g_strv_length(parts) != 3)
		return false;
	seen->id = g_ascii_strtoull(parts[1], NULL, 16);
	seen->generation = g_ascii_strtoull(parts[2], NULL, 16);
	return strcmp(cold_record_write_id(engine, key, seen->id, seen->generation).text, write_id) == 0;
}

uint64_t cold_record_link_mark(const char *target)
{
	return XXH3_64bits(target, strlen(target)) | 1;
}

void cold_record_link(struct engine *engine, struct content *content, const char *key,
		      const struct cold_record *seen)
{
	if (strcmp(content->cold_key, key) != 0)
		queue_leave_cold_key(engine, content);
	content_note_stored(content, key, seen->object.version, seen->generation);
	index_put_content(engine->index, content);
}

void cold_record_keep_checksum(struct engine *engine, const struct content *content)
{
	struct cold_record seen;
	if (content_state(content) != CONTENT_CLEAN || !content->summed ||
	    index_get_cold_record(engine->index, content->cold_key, &seen) < 0 || seen.id != content->id ||
	    seen.generation != content->generation)
		return;
	seen.summed = true;
	seen.sum = content->sum;
	index_put_cold_record(engine->index, content->cold_key, &seen);
}

int cold_record_expect_link(struct engine *engine, const char *key, struct error *err)
{
	struct cold_record seen;
	if (engine->store->remote)
		return 0;
	TRANSACTION(engine->index);
	if (index_get_cold_record(engine->index, key, &seen) == 0) {
		store_version_allow_links(engine->store, seen.object.version);
		index_put_cold_record(engine->index, key, &seen);
	}
	return index_commit(engine->index, err);
}

void cold_record_store(struct engine *engine, const char *key, const struct cold_record *seen)
{
	struct content content;
	/* The server gives only the second in which it stored the object. If our clock agrees, that tells our
	 * change from another node's in the same second. */
	struct cold_record timed = *seen;
	int64_t now_ns = clock_wall_ns();
	if (timed.object.as_of_ns - now_ns < NS_PER_S)
		timed.object.as_of_ns = MIN(timed.object.as_of_ns, now_ns);
	index_put_cold_record(engine->index, key, &timed);
	change_watch_note(engine, CHANGE_COLD, key);
	bool alive = S_ISREG(seen->object.attributes.mode) &&
		     index_get_content(engine->index, seen->id, &content) == 0;
	if (alive && (seen->generation >= content.cold_generation || !content_flushed(&content)))
		cold_record_link(engine, &content, key, seen);
	else if (g_str_has_prefix(key, HELD_PREFIX))
		queue_key(engine, key);
}

bool cold_record_find_other_name(struct engine *engine, struct content *content, GPtrArray *keys)
{
	for (unsigned i = 0; i < keys->len; i++) {
		const char *key = keys->pdata[i];
		struct cold_record seen;
		if (index_get_cold_record(engine->index, key, &seen) == 0 && seen.id == content->id &&
		    seen.generation == content->cold_generation && !claim_is_held(engine, key)) {
			cold_record_link(engine, content, key, &seen);
			return true;
		}
	}
	return false;
}
