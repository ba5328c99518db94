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
/* Whether a directory that is no index holds parts of one. */
bool index_has_remains(const char *path);

/* Reads every row. -EBADMSG if any is damaged. */
int index_verify(struct index *index, struct error *err);
/* Whether a read has met damage, in this process or an earlier one. */
bool index_is_damaged(struct index *index);
/* Says that the index at `path` is damaged and what to do. Returns -EBADMSG. */
int index_refuse(const char *path, const char *cause, struct error *err);
/* How much it writes to its log before that becomes a table. */
uint64_t index_buffer_bytes(uint64_t memory_bytes);
/* Has `full` called when a write finds no room, before the write fails. It need not return. */
void index_watch_room(struct index *index, void (*full)(void *arg), void *arg);
/* Makes a durable copy, even of an index whose files were deleted. Needs a transaction. */
int index_copy(struct index *index, const char *path, struct error *err);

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

/* How far this process has synced it. No later opening finds it short of that. */
uint64_t index_synced_position(struct index *index);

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

/* ---- Namespace ---- */

int index_get_inode(struct index *index, uint64_t ino, struct inode *ret);
/* Makes the lookups of these entries' inodes and contents quick, if they follow soon. */
void index_read_ahead(struct index *index, const struct entry *entries, size_t count);
void index_add_inode(struct index *index, const struct inode *inode);
void index_put_inode(struct index *index, const struct inode *inode);
/* Its extended attributes go too. */
void index_delete_inode(struct index *index, const struct inode *inode);
int index_scan_inodes(struct index *index, uint64_t after_ino, index_id_fn *visit, void *arg);
int index_scan_orphans(struct index *index, index_id_fn *visit, void *arg);

int index_get_entry(struct index *index, uint64_t parent, const char *name, struct entry *ret);
/* In the order of their names, from the one after `after`; with "", from the first. */
int index_scan_names(struct index *index, uint64_t parent, const char *after,
		     bool (*visit)(void *arg, const struct entry *entry), void *arg);
/* The first of those. */
int index_next_entry(struct index *index, uint64_t parent, const char *after, struct entry *ret);
void index_put_entry(struct index *index, uint64_t parent, const struct entry *entry);
void index_delete_entry(struct index *index, uint64_t parent, const struct entry *entry);
int index_scan_entries(struct index *index, uint64_t parent, uint64_t after_cookie,
		       bool (*visit)(void *arg, const struct entry *entry), void *arg);

/* An inode's names other than the one in its record. */
void index_put_link(struct index *index, uint64_t ino, uint64_t parent, const char *name);
void index_delete_link(struct index *index, uint64_t ino, uint64_t parent, const char *name);
int index_scan_links(struct index *index, uint64_t ino,
		     bool (*visit)(void *arg, uint64_t parent, const char *name), void *arg);

int index_get_xattr(struct index *index, uint64_t ino, const char *name, GBytes **ret);
void index_put_xattr(struct index *index, uint64_t ino, const char *name, const void *value, size_t bytes);
void index_delete_xattr(struct index *index, uint64_t ino, const char *name);
int index_scan_xattrs(struct index *index, uint64_t ino, bool (*visit)(void *arg, const char *name),
		      void *arg);

/* Unlisted directories, by their cold key. */
int index_get_unlisted(struct index *index, const char *key, uint64_t *ret_ino);
int index_scan_unlisted(struct index *index, const char *after_key,
			bool (*visit)(void *arg, const char *key, uint64_t ino), void *arg);

/* ---- Contents ---- */

int index_get_content(struct index *index, uint64_t id, struct content *ret);
void index_add_content(struct index *index, const struct content *content);
void index_put_content(struct index *index, const struct content *content);
void index_delete_content(struct index *index, const struct content *content);
int index_scan_unflushed(struct index *index, index_id_fn *visit, void *arg);

/* Contents with a copy on `tier`, in a shuffled order, from the place `from` (0 is the first). */
int index_scan_residents(struct index *index, enum tier tier, uint64_t from,
			 bool (*visit)(void *arg, uint64_t id, uint64_t stamp), void *arg);
/* The place from which that scan goes on after this content. */
uint64_t index_resident_place(uint64_t id);

/* The chunks that a partial copy holds. They go when it does. */
void index_put_chunk(struct index *index, uint64_t content, uint64_t chunk);
int index_scan_chunks(struct index *index, uint64_t content, index_id_fn *visit, void *arg);

/* ---- Heat: records are policy's own, by content id or by directory ---- */

int index_get_heat(struct index *index, uint64_t content, GBytes **ret);
void index_put_heat(struct index *index, uint64_t content, const void *record, size_t bytes);
void index_put_directory_heat(struct index *index, uint64_t ino, const void *record, size_t bytes);
int index_scan_directory_heat(struct index *index,
			      void (*visit)(void *arg, uint64_t ino, const void *record, size_t bytes),
			      void *arg);

/* `gone` is set for a directory that was removed. */
typedef void index_directory_fn(void *arg, uint64_t ino, uint64_t parent, uint64_t files, bool gone);
/* Gives every directory now, and from then on each that a commit adds, moves, recounts or removes. */
int index_watch_directories(struct index *index, index_directory_fn *watch, void *arg);

/* ---- The cold tier ---- */

int index_get_cold_record(struct index *index, const char *key, struct cold_record *ret);
void index_put_cold_record(struct index *index, const char *key, const struct cold_record *seen);
void index_delete_cold_record(struct index *index, const char *key);
/* The keys directly in a directory, after `after_key` unless that is NULL. */
int index_scan_cold_records(struct index *index, const char *directory_key, const char *after_key,
			    bool (*visit)(void *arg, const char *key), void *arg);

int index_get_queued(struct index *index, const char *key, struct queued *ret);
void index_put_queued(struct index *index, const char *key, const struct queued *queued);
void index_delete_queued(struct index *index, const char *key);
/* The keys that begin with `prefix`, after `after_key` unless that is NULL. */
int index_scan_queued(struct index *index, const char *prefix, const char *after_key,
		      bool (*visit)(void *arg, const char *key, const struct queued *queued), void *arg);

/* ---- What an operator has asked for ---- */

int index_get_pin(struct index *index, uint64_t ino, struct pinned *ret);
/* NULL deletes it. */
void index_set_pin(struct index *index, uint64_t ino, const struct pinned *pinned);
int index_scan_pins(struct index *index, bool (*visit)(void *arg, uint64_t ino, const struct pinned *pinned),
		    void *arg);

/* A list of texts under a name; empty if none was saved. The caller frees it with g_strfreev(). */
int index_get_saved(struct index *index, const char *name, char ***ret);
void index_put_saved(struct index *index, const char *name, char *const *texts);

/* ---- What the next worker must know ---- */

void index_put_stale(struct index *index, uint64_t ino, const char *name);
void index_delete_stale(struct index *index, uint64_t id);
int index_scan_stale(struct index *index, uint64_t after_id,
		     bool (*visit)(void *arg, uint64_t id, const struct stale *stale), void *arg);

void index_put_answered(struct index *index, uint64_t slot, const struct answered *answered);
int index_scan_answered(struct index *index, void (*visit)(void *arg, const struct answered *answered),
			void *arg);
