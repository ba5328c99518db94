/* cold_record: what a cold key held when it was last seen, and recognising what this node wrote there. */
#pragma once

#include "engine/core/engine.h"

struct write_id {
	char text[WRITE_ID_BYTES];
};

/* Points the content at one of `keys` that holds it too, if there is one. Needs a transaction. */
bool cold_record_find_other_name(struct engine *engine, struct content *content, GPtrArray *keys);

struct write_id cold_record_write_id(struct engine *engine, const char *key, uint64_t id,
				     uint64_t generation);

/* Whether this node wrote it to this key; if so, fills in the id and generation. */
bool cold_record_recognise(struct engine *engine, const char *key, const char *write_id,
			   struct cold_record *seen);

/* Not every store can give a symlink a write id, so the queue remembers its target by this. Never 0. */
uint64_t cold_record_link_mark(const char *target);

/* Call before a content is written or deleted, as its checksum is that of its cold file too. Needs a
 * transaction. */
void cold_record_keep_checksum(struct engine *engine, const struct content *content);

/* Call before the store copies `key` for a rename. That may be a link, which moves the source's ctime even if
 * it is undone. The caller syncs the index (I8). */
int cold_record_expect_link(struct engine *engine, const char *key, struct error *err);

/* Records that `key` now holds `seen`. Needs a transaction. */
void cold_record_store(struct engine *engine, const char *key, const struct cold_record *seen);

/* Makes `key`, which holds `seen`, the content's cold key, and puts the content. Needs a transaction. */
void cold_record_link(struct engine *engine, struct content *content, const char *key,
		      const struct cold_record *seen);
