/* recent: inode and content rows that were lately used, since asking RocksDB costs twenty times as much.
 * For tiering/index alone.
 *
 * A slot that the open transaction has changed is withheld from other threads until it ends. So they never
 * get an older row from here than RocksDB would give them.
 *
 * Locking  Its own. The calls that change rows need the transaction.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RECENT_VALUE_BYTES 296

struct recent;

struct recent *recent_new(uint64_t memory_bytes);
void recent_free(struct recent *recent);

/* `key` is not 0. Returns the value's length, or 0 if it is not here. */
size_t recent_get(struct recent *recent, uint64_t key, bool in_transaction, char value[RECENT_VALUE_BYTES]);
/* Take a mark before reading RocksDB. What was read is kept unless its slot has changed since. */
uint64_t recent_mark(struct recent *recent);
void recent_offer(struct recent *recent, uint64_t key, uint64_t mark, const char *value, size_t bytes);

/* No bytes for a row that is deleted. */
void recent_change(struct recent *recent, uint64_t key, const char *value, size_t bytes);
/* Keeps or drops the changes so far. */
void recent_settle(struct recent *recent, bool committed);
