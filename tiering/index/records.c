/* The stored form of every record. Append fields; never reorder or drop one. */
#include "index/records.h"

#include "table.h"

static void codec_u64(struct codec *codec, uint64_t *value)
{
	if (codec->writing) {
		uint64_t rest = *value;
		for (; rest >= 0x80; rest >>= 7)
			*codec->at++ = (uint8_t)(rest | 0x80);
		*codec->at++ = (uint8_t)rest;
		return;
	}
	*value = 0;
	for (unsigned shift = 0; codec->at < codec->end && shift < 64; shift += 7) {
		uint8_t byte = *codec->at++;
		*value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return;
		codec->bad |= codec->at == codec->end || shift == 63;
	}
}

void codec_u32(struct codec *codec, uint32_t *value)
{
	uint64_t wide = codec->writing ? *value : 0;
	codec_u64(codec, &wide);
	if (!codec->writing)
		*value = (uint32_t)wide;
}

void codec_i64(struct codec *codec, int64_t *value)
{
	codec_u64(codec, (uint64_t *)value);
}

static void codec_bool(struct codec *codec, bool *value)
{
	uint64_t wide = codec->writing && *value;
	codec_u64(codec, &wide);
	if (!codec->writing)
		*value = wide;
}

static void codec_text(struct codec *codec, char *text, size_t capacity)
{
	uint64_t bytes = codec->writing ? strlen(text) : 0;
	codec_u64(codec, &bytes);
	if (bytes >= capacity || bytes > (size_t)(codec->end - codec->at)) {
		codec->bad = true;
		bytes = 0;
	}
	if (codec->writing) {
		memcpy(codec->at, text, bytes);
	} else {
		memcpy(text, codec->at, bytes);
		text[bytes] = '\0';
	}
	codec->at += bytes;
}

#define TEXT(codec, field) codec_text(codec, field, sizeof(field))

static void record_attributes(struct codec *codec, struct attributes *attributes)
{
	codec_u32(codec, &attributes->mode);
	codec_u32(codec, &attributes->uid);
	codec_u32(codec, &attributes->gid);
	codec_i64(codec, &attributes->mtime_ns);
}

static void record_acl(struct codec *codec, struct acl *acl)
{
	codec_u32(codec, &acl->count);
	if (acl->count > ACL_ENTRIES_MAX) {
		codec->bad = true;
		acl->count = 0;
	}
	for (struct acl_entry *entry = acl->entries; entry < acl->entries + acl->count; entry++) {
		uint32_t both = codec->writing ? (uint32_t)entry->tag << 3 | entry->rights : 0;
		codec_u32(codec, &both);
		codec_u32(codec, &entry->id);
		if (!codec->writing)
			*entry = (struct acl_entry){both >> 3, both & 7, entry->id};
	}
}

/* These lie further on in a record than the other attributes. */
static void record_more_attributes(struct codec *codec, struct attributes *attributes)
{
	codec_bool(codec, &attributes->defaulted);
	for (int kind = 0; kind < ACL_KINDS; kind++)
		record_acl(codec, &attributes->acls[kind]);
}

void record_number(struct codec *codec, void *record)
{
	codec_u64(codec, record);
}

void record_meta(struct codec *codec, void *record)
{
	struct meta *meta = record;
	TEXT(codec, meta->node);
	TEXT(codec, meta->cold);
	TEXT(codec, meta->drives[TIER_HOT].instance);
	TEXT(codec, meta->drives[TIER_WARM].instance);
	TEXT(codec, meta->boot);
	codec_bool(codec, &meta->needs_sweep);
	codec_u64(codec, &meta->synced_stamp);
	codec_i64(codec, &meta->backup_ns);
	codec_u64(codec, &meta->backup_changes);
	codec_i64(codec, &meta->scrub_ns);
	codec_bool(codec, &meta->scrubbing);
	codec_u32(codec, &meta->scrub_drive);
	codec_u64(codec, &meta->scrub_place);
	codec_u64(codec, &meta->cold_root);
	codec_i64(codec, &meta->cold_since_ns);
	for (unsigned number = 0; number < DRIVES_MAX; number++) {
		struct drive_record *drive = &meta->drives[number];
		if (number >= LOCAL_TIERS)
			TEXT(codec, drive->instance);
		codec_u64(codec, &drive->path_hash);
		codec_u64(codec, &drive->synced_stamp);
		codec_bool(codec, &drive->drained);
		codec_u64(codec, &drive->unsearched_id);
	}
}

static void record_copy_totals(struct codec *codec, struct copy_totals *totals)
{
	codec_u64(codec, &totals->files);
	codec_u64(codec, &totals->used_bytes);
	codec_u64(codec, &totals->unflushed_bytes);
	codec_u64(codec, &totals->unflushed_disk_bytes);
}

/* A tier's first drive has what the others leave of the tier's, so it is not stored. */
static void record_drive_totals(struct codec *codec, struct totals *totals)
{
	uint32_t end = DRIVES_MAX;
	while (codec->writing && end > LOCAL_TIERS && !totals->drive[end - 1].files)
		end--;
	codec_u32(codec, &end);
	codec->bad |= end > DRIVES_MAX;
	if (!codec->writing) {
		memset(totals->drive, 0, sizeof(totals->drive));
		memcpy(totals->drive, totals->tier, sizeof(totals->tier));
	}
	for (unsigned number = LOCAL_TIERS; number < end && !codec->bad; number++) {
		struct copy_totals *own = &totals->drive[number],
				   *first = &totals->drive[drive_number_tier(number)];
		record_copy_totals(codec, own);
		if (codec->writing)
			continue;
		first->files -= own->files;
		first->used_bytes -= own->used_bytes;
		first->unflushed_bytes -= own->unflushed_bytes;
		first->unflushed_disk_bytes -= own->unflushed_disk_bytes;
	}
}

void record_totals(struct codec *codec, void *record)
{
	struct totals *totals = record;
	codec_u64(codec, &totals->files);
	codec_u64(codec, &totals->directories);
	codec_u64(codec, &totals->bytes);
	codec_u64(codec, &totals->unlisted);
	codec_u64(codec, &totals->queued);
	codec_u64(codec, &totals->unflushed_files);
	codec_u64(codec, &totals->key_bytes_max);
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		record_copy_totals(codec, &totals->tier[tier]);
	codec_u64(codec, &totals->compressed_files);
	codec_u64(codec, &totals->compressed_plain_bytes);
	codec_u64(codec, &totals->compressed_disk_bytes);
	codec_u64(codec, &totals->changes);
	codec_u64(codec, &totals->deleted_id_max);
	record_drive_totals(codec, totals);
}

void record_inode(struct codec *codec, void *record)
{
	struct inode *inode = record;
	record_attributes(codec, &inode->attributes);
	codec_i64(codec, &inode->atime_ns);
	codec_i64(codec, &inode->ctime_ns);
	codec_u32(codec, &inode->names);
	codec_u32(codec, &inode->rdev);
	codec_u64(codec, &inode->parent);
	TEXT(codec, inode->name);
	codec_bool(codec, &inode->has_xattrs);
	codec_u64(codec, &inode->content);
	codec_u64(codec, &inode->entries);
	codec_u64(codec, &inode->files);
	codec_u64(codec, &inode->subdirectories);
	codec_bool(codec, &inode->unlisted);
	TEXT(codec, inode->text);
	record_more_attributes(codec, &inode->attributes);
	codec_u32(codec, &inode->certainty);
	codec_i64(codec, &inode->corrected_ns);
	codec_bool(codec, &inode->sampling.done);
	codec_bool(codec, &inode->sampling.described);
	codec_i64(codec, &inode->sampling.plain_from_ns);
	codec_i64(codec, &inode->sampling.plain_to_ns);
	codec_u32(codec, &inode->sampling.newcomers);
	codec_bool(codec, &inode->sampling.by_others);
	codec_bool(codec, &inode->mode_set);
	codec_bool(codec, &inode->gid_set);
}

void record_entry(struct codec *codec, void *record)
{
	struct entry *entry = record;
	codec_u64(codec, &entry->ino);
	codec_u64(codec, &entry->cookie);
	codec_u32(codec, &entry->type);
	TEXT(codec, entry->name);
}

void record_directory(struct codec *codec, void *record)
{
	struct directory_change *directory = record;
	codec_u64(codec, &directory->parent);
	codec_u64(codec, &directory->files);
}

static void record_parts(struct codec *codec, struct copy *copy)
{
	uint32_t end = copy->form == COPY_PARTIAL ? DRIVES_MAX : 0;
	while (codec->writing && end && !copy->part_bytes[end - 1])
		end--;
	codec_u32(codec, &end);
	codec->bad |= end > DRIVES_MAX;
	if (!codec->writing)
		memset(copy->part_bytes, 0, sizeof(copy->part_bytes));
	for (unsigned drive = 0; drive < end && !codec->bad; drive++)
		codec_u64(codec, &copy->part_bytes[drive]);
	if (copy->form == COPY_PARTIAL && !end && !codec->bad) /* Format 1. */
		copy->part_bytes[copy->drive] = copy->disk_bytes;
}

void record_chunk(struct codec *codec, void *record)
{
	struct chunk_record *chunk = record;
	codec_u32(codec, &chunk->drive);
	codec_u64(codec, &chunk->stamp);
	codec_u64(codec, &chunk->sum.low);
	codec_u64(codec, &chunk->sum.high);
	codec->bad |= chunk->drive >= DRIVES_MAX;
}

void record_content(struct codec *codec, void *record)
{
	struct content *content = record;
	codec_u64(codec, &content->ino);
	codec_u64(codec, &content->size_bytes);
	codec_u64(codec, &content->generation);
	codec_bool(codec, &content->open);
	codec_bool(codec, &content->maybe_changed);
	codec_bool(codec, &content->fsynced);
	codec_bool(codec, &content->summed);
	codec_i64(codec, &content->copy_mtime_ns);
	codec_u64(codec, &content->sum.low);
	codec_u64(codec, &content->sum.high);
	codec_u32(codec, &content->copy.form);
	codec_u32(codec, &content->copy.drive);
	codec_u64(codec, &content->copy.serial);
	codec_u64(codec, &content->copy.stamp);
	codec_u64(codec, &content->copy.disk_bytes);
	codec_u64(codec, &content->copy.chunks);
	codec_u64(codec, &content->cold_generation);
	TEXT(codec, content->cold_version);
	TEXT(codec, content->cold_key);
	codec_bool(codec, &content->copy.sampled);
	codec_bool(codec, &content->copy.for_versions);
	codec_bool(codec, &content->promised);
	codec_bool(codec, &content->appended);
	codec_bool(codec, &content->rewritten);
	codec->bad |= content->copy.form > COPY_FRAMES || content->copy.drive >= DRIVES_MAX;
	record_parts(codec, &content->copy);
}

void record_resident(struct codec *codec, void *record)
{
	uint64_t *id_and_stamp = record;
	codec_u64(codec, &id_and_stamp[0]);
	codec_u64(codec, &id_and_stamp[1]);
}

void record_cold(struct codec *codec, void *record)
{
	struct cold_record *seen = record;
	record_attributes(codec, &seen->object.attributes);
	codec_bool(codec, &seen->object.guessed);
	codec_u64(codec, &seen->object.size_bytes);
	TEXT(codec, seen->object.version);
	codec_u64(codec, &seen->id);
	codec_u64(codec, &seen->generation);
	codec_bool(codec, &seen->summed);
	codec_u64(codec, &seen->sum.low);
	codec_u64(codec, &seen->sum.high);
	codec_u64(codec, &seen->former_version_hash);
	record_more_attributes(codec, &seen->object.attributes);
	codec_i64(codec, &seen->object.as_of_ns);
}

void record_queued(struct codec *codec, void *record)
{
	struct queued *queued = record;
	codec_u64(codec, &queued->first_seq);
	codec_u64(codec, &queued->seq);
	codec_i64(codec, &queued->since_ns);
	codec_i64(codec, &queued->due_ns);
	codec_bool(codec, &queued->tree);
	codec_bool(codec, &queued->forced);
	codec_bool(codec, &queued->mapped);
	codec_bool(codec, &queued->tried);
	codec_u32(codec, &queued->attempts);
	codec_i64(codec, &queued->failed_ns);
	TEXT(codec, queued->failure);
	codec_i64(codec, &queued->changed_ns);
	codec_bool(codec, &queued->carried);
	codec_u64(codec, &queued->carried_seq);
	codec_u64(codec, &queued->tried_link);
	codec_u32(codec, &queued->failure_code);
	codec_bool(codec, &queued->held);
}

void record_stale(struct codec *codec, void *record)
{
	struct stale *stale = record;
	codec_u64(codec, &stale->ino);
	TEXT(codec, stale->name);
}

void record_answered(struct codec *codec, void *record)
{
	struct answered *answered = record;
	codec_u64(codec, &answered->connection);
	codec_u64(codec, &answered->unique);
	codec_u64(codec, &answered->ino);
}
