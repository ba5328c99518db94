/* bulk_move: moves many files at once for a command, and reports progress on the caller's thread. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

struct bulk_move;

enum move_kind {
	MOVE_PROMOTE, /* To `to` or above. */
	MOVE_DEMOTE,  /* To `to` or below, flushing first. */
	MOVE_PIN,     /* To `to`, to stay. */
};

/* Files stamped since `spare_from_stamp`, unless that is 0, are not evicted to make room. */
struct bulk_move *bulk_move_new(struct engine *engine, uint64_t spare_from_stamp, struct progress *progress);
/* Waits for the moves under way. */
void bulk_move_free(struct bulk_move *bulk_move);
static inline void bulk_move_free_scoped(struct bulk_move *const *bulk_move)
{
	bulk_move_free(*bulk_move);
}
#define AUTO_BULK_MOVE AUTO(bulk_move_free_scoped)

bool bulk_move_needs_move(enum move_kind kind, enum tier to, const struct content *content);
/* Starts a move as soon as there is a place for it. Fails only with -ECANCELED. */
int bulk_move_add(struct bulk_move *bulk_move, enum move_kind kind, enum tier to,
		  const struct content *content);
/* The same for a file that does not fit: only its first `bytes`, or as many of them as find room. */
int bulk_move_add_start(struct bulk_move *bulk_move, enum move_kind kind, enum tier to,
			const struct content *content, uint64_t bytes);
uint64_t bulk_move_failures(struct bulk_move *bulk_move);
/* Waits for all, and up to `patience_ns` more for files that are in use (I9). -EBUSY if only those are left.
 */
int bulk_move_finish(struct bulk_move *bulk_move, int64_t patience_ns, struct error *err);

/* What the content takes up on `tier`, or would. */
static inline uint64_t bulk_move_disk_bytes(const struct content *content, enum tier tier)
{
	return content->copy.form == COPY_FRAMES && copy_tier(&content->copy) == tier
		       ? content->copy.disk_bytes
		       : local_disk_bytes(content->size_bytes);
}
