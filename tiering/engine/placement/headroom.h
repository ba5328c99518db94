/* headroom: room for writers, by evicting ahead of them and making them wait for write-back. */
#pragma once

#include "engine/call.h"
#include "engine/core/engine.h"
#include "policy/rules.h"

struct headroom *headroom_new(void);

/* Chooses the drive for a new file, or returns PARKED until eviction or write-back has freed headroom. */
int headroom_choose_drive(struct engine *engine, struct waiter *waiter, struct drive **ret);

/* That choice, or a drive of the other tier if the file's rules ask for it. */
struct drive *headroom_follow_rules(struct drive *drive, const struct rule_result *rule_result);

/* Call when making a file on that drive failed with `result`. Returns PARKED if another may do. */
int headroom_choose_again(struct drive *drive, int result, struct waiter *waiter);

/* Drops clean copies until the drive's disk can take `bytes`, and returns whether it can. For the move pool.
 */
bool headroom_free_disk(struct drive *drive, uint64_t bytes);
/* Drops `bytes` of clean copies from that disk, and some more for the next writes. False if none could go. */
bool headroom_drop_some(struct drive *drive, uint64_t bytes);

/* Evicts in the background, if the drive has less than `bytes` spare or is above its high watermark. */
void headroom_keep(struct drive *drive, uint64_t bytes);

/* What the drive holds that is not unflushed. */
uint64_t headroom_clean_bytes(const struct drive *drive);

/* A removed file gives up its room a moment after unlink() returns. */
#define FREEING_NS (2 * NS_PER_S)
#define FREEING_POLL_US 5000
