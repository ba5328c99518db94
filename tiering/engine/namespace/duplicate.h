/* duplicate: recognising that someone else has stored the very bytes that this node has queued. That is no
 * conflict, and nothing unseen is lost by taking their object for ours (I7). */
#pragma once

#include "engine/core/engine.h"

/* May read the whole cold file. Not in a transaction. Returns 1, and what to record for `key`, if it is so.
 */
int duplicate_find(struct engine *engine, const char *key, const struct store_entry *found,
		   struct cold_record *ret, struct error *err);
