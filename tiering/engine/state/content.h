/* content: the life of a regular file's bytes. Pure: the caller holds the file's lock or is recovering, and
 * reads and stores the record in one transaction.
 *
 *   State    Meaning
 *   CLEAN    The cold tier has this generation. The local copy, if any, may be evicted
 *   WRITING  It may be changing unseen. The copy has the true size and mtime, and is never evicted (I2)
 *   DIRTY    Sealed, with a checksum. The copy is the only one, and is never evicted (I2)
 *
 *   Transition        From          To       Generation
 *   init_from_cold    none          CLEAN    GENERATION_IMPORTED
 *   init_created      none          WRITING  GENERATION_CREATED
 *   begin_write       CLEAN, DIRTY  WRITING  One up, before any byte can change (I3)
 *   note_stat         WRITING       WRITING
 *   note_truncated    WRITING       WRITING
 *   note_writer       WRITING       WRITING
 *   promise           WRITING       WRITING
 *   note_fsynced      not CLEAN     same
 *   checkpoint        WRITING       WRITING  One up if the bytes differ from the last checkpoint
 *   seal              WRITING       DIRTY    Stays; or CLEAN and one down, if nothing was changed
 *   note_stored       any           same     DIRTY becomes CLEAN if this generation was stored
 *   forget_checksum   CLEAN         CLEAN    Only with no copy
 *   note_grown        CLEAN         CLEAN    Stays, as no byte has changed
 *   note_cold_moved   any           same
 *   note_rewritten    any           same
 *   lose_cold         any           same     CLEAN becomes DIRTY
 *   disown_cold       CLEAN         DIRTY    Two up, so that no seal takes it back
 *   abandon_write     WRITING       CLEAN    One down. After a power cut, if nothing was changed
 *   resume_write      not CLEAN     WRITING  One up if it was sealed. After a power cut
 */
#pragma once

#include "index/records.h"

#include <sys/stat.h>

enum content_state {
	CONTENT_CLEAN,
	CONTENT_WRITING,
	CONTENT_DIRTY,
};

/* Bytes that were uploaded while they could still change are of no generation. */
#define GENERATION_SNAPSHOT 0
#define GENERATION_IMPORTED 1
/* Not the next after GENERATION_SNAPSHOT, or a new file could pass for an unchanged one. */
#define GENERATION_CREATED 2

enum content_state content_state(const struct content *content);
/* Whether this node has ever opened it for writing, and changed it. */
bool content_was_written_here(const struct content *content);
/* Whether it is CLEAN, or may yet turn out to be. */
bool content_needs_cold_bytes(const struct content *content);
/* The generation of the bytes that an upload would read now. */
uint64_t content_upload_generation(const struct content *content, bool checkpointed);

void content_init_from_cold(struct content *ret, uint64_t id, uint64_t ino, const char *key,
			    const struct object *object);
/* Its inode has the same number. */
void content_init_created(struct content *ret, uint64_t id, const struct copy *copy, int64_t copy_mtime_ns);

/* `on_disk` says that the copy has been synced since it was sealed. `mtime_shows` says that a write is sure
 * to change the copy's mtime. */
void content_begin_write(struct content *content, int64_t copy_mtime_ns, bool on_disk, bool mtime_shows);
/* Takes in the copy's size and mtime. Returns whether anything changed. */
bool content_note_stat(struct content *content, const struct stat *copy);
/* The copy's mtime was set by hand, so it no longer shows a write. Any state. */
void content_note_mtime_set(struct content *content, int64_t copy_mtime_ns);
/* Its bytes are given up. `has_writers` says that older handles or mappings may remain. */
void content_note_truncated(struct content *content, bool has_writers);
/* It has been opened for writing, with O_APPEND or without. */
void content_note_writer(struct content *content, bool appends);
/* A handle may make writes durable without our seeing it (I4). */
void content_promise(struct content *content);
void content_note_fsynced(struct content *content);
void content_checkpoint(struct content *content, const struct checksum *sum);
/* `sum` is of the copy; it may be NULL unless content_needs_checksum(). */
void content_seal(struct content *content, const struct checksum *sum, uint64_t stamp);
bool content_needs_checksum(const struct content *content);

/* `key` holds this generation of it. */
void content_note_stored(struct content *content, const char *key, const char *version, uint64_t generation);
/* The cold object may have other bytes than those that were once read. */
void content_forget_checksum(struct content *content);
/* Its cold key now holds `object`, which begins with its bytes and has this checksum. */
void content_note_grown(struct content *content, const struct object *object, const struct checksum *sum);
/* Its cold object has been renamed, and is otherwise as it was. */
void content_note_cold_moved(struct content *content, const char *key);
/* It does not begin with its cold object, so an upload cannot build on that. */
void content_note_rewritten(struct content *content);
/* Its cold key no longer holds any of it. */
void content_lose_cold(struct content *content);
/* The cold object is damaged, so the copy has to replace it. The caller syncs the copy. */
void content_disown_cold(struct content *content);

/* What becomes of a content whose copy was not known to be on disk when the power failed. */
enum content_fate {
	FATE_UNTOUCHED,     /* Nothing shows a write: abandon_write, and fetch it again. */
	FATE_KEPT,          /* The file has what reached the disk, as on ext4: resume_write. */
	FATE_KEPT_WITH_OLD, /* The same, but it may be half written, so the cold version is kept aside. */
	FATE_SET_ASIDE,     /* Nobody synced it, so the cold version stays and the copy is kept aside. */
};
/* `replaces` says that there is a cold version to go back to. */
enum content_fate content_judge_power_loss(const struct content *content, const struct stat *copy,
					   bool replaces);
void content_abandon_write(struct content *content);
void content_resume_write(struct content *content, const struct stat *copy);
