/* usage: which datasets are being read, from which tiers, and whether what moves up to flash is read there.
 *
 * Locking  Any thread may call. An open takes no lock, except once in ten seconds for each dataset; so do not
 *          call usage_note_open() inside a transaction.
 */
#pragma once

#include "file.h"

struct usage *usage_new(struct engine *engine);
void usage_free(struct engine *engine);

/* One open for reading. The caller holds the file's lock for the first, and not for the second. */
void usage_note_reuse(struct file *file);
void usage_note_open(struct file *file, enum tier served_from, uint64_t size_bytes, int64_t now_ns);

/* Follows that. A file of one chunk counts as served there and then: it is fetched whole, and the page cache
 * hides most of its reads. */
void usage_note_size(struct file *file, enum tier served_from, uint64_t size_bytes);

/* The first read from flash of a chunk that was promoted. Takes no lock. */
void usage_note_chunk_reuse(struct file *file, uint64_t bytes);

/* A handle is passed through. Its reads cannot be seen, so all of its bytes count as served. Takes the file's
 * lock. */
void usage_note_passed(struct file *file, uint64_t bytes);
/* Keeps the dataset of a file that stays open among those that are followed. Without the lock. */
void usage_note_held(struct file *file);
/* The daemon has served these bytes to a reader, `from` TIER_COLD if they had to be fetched. Takes no lock.
 */
void usage_note_read(struct file *file, enum tier from, uint64_t offset_bytes, uint64_t bytes);
/* Bytes of the file have reached a faster tier; or have left one. */
void usage_note_promoted(struct file *file, uint64_t bytes);
void usage_note_demoted(struct engine *engine, uint64_t bytes);

/* Adds `migration` and any `pack_advice` to `tierfs status`, and with `names` also `datasets`. */
void usage_describe(struct engine *engine, json_t *status, bool names);
