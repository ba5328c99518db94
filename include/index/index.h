/* index: the namespace, and where each content's copies are. The only module that calls RocksDB.
 *
 * Ownership   Lookups fill the caller's struct; no RocksDB memory leaves this module.
 * Locking     Any thread may read at any time. Changes are made inside a transaction, one at a time, whose
 *             own lookups (but not its scans) see them. Take a file's lock before beginning one, never after.
 * Errors      A lookup gives 0, -ENOENT or -EIO. After an -EIO the transaction refuses to commit, so inside
 *             one a failed lookup cannot be mistaken for an absent record (I5).
 * Durability  A committed change survives the process. It survives power loss after index_sync().
 */
#pragma once

#include "base/scope.h"
#include "index/records.h"

struct index;

int index_open(const char *path, uint64_t memory_bytes, struct index **ret, struct error *err);
void index_close(struct index *index);
bool index_exists(const char *path);

/* How much it writes to its log before that becomes a table. */
uint64_t index_buffer_bytes(uint64_t memory_bytes);
/* Has `full` called when a write finds no room, before the write fails. It need not return. */
void index_watch_room(struct index *index, void (*full)(void *arg), void *arg);

struct index *index_begin(struct index *index);
/* Applies the changes so far, all or none. The transaction stays open for more. */
int index_commit(struct index *index, struct error *err);
/* Ends the transaction, dropping what was not committed. */
void index_end(struct index *const *index);
#define TRANSACTION(of) \
	AUTO(index_end) G_GNUC_UNUSED struct index *G_PASTE(transaction_, __LINE__) = index_begin(of)

/* A mark after every change committed so far. */
uint64_t index_position(struct index *index);
/* Makes the changes before `position` durable. Concurrent callers share one sync. */
int index_sync(struct index *index, uint64_t position, struct error *err);
static inline int index_sync_all(struct index *index, struct error *err)
{
	return index_sync(index, index_position(index), err);
}

/* Ids only grow, and none is issued twice (I8). Needs a transaction. */
uint64_t index_new_id(struct index *index);
/* No id issued so far is higher. */
uint64_t index_last_id(struct index *index);

struct totals index_totals(struct index *index);
void index_note_key_bytes(struct index *index, uint64_t key_bytes);

int index_get_meta(struct index *index, struct meta *ret);
void index_put_meta(struct index *index, const struct meta *meta);

/* Scans call `visit` in key order until it returns false. They return 0 or -EIO. */
typedef bool index_id_fn(void *arg, uint64_t id);
