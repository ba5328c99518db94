/* records: what the index holds. directory entry -> inode -> content -> copies. */
#pragma once

#include "base/config.h"
#include "base/object.h"

#include <inttypes.h>
#include <limits.h>

#define ROOT_INO 1

struct entry {
	uint64_t ino;
	uint64_t cookie; /* Its place in the listing, for as long as it has this name. */
	uint32_t type;   /* The S_IFMT bits. */
	char name[NAME_MAX + 1];
};

/* How far an inode's attributes can be trusted (I10). See engine/namespace/certainty.h. */
enum certainty {
	ATTRIBUTES_ASSUMED, /* Its object has only been listed. */
	ATTRIBUTES_KNOWN,
	ATTRIBUTES_DOUBTED, /* Its object has been stored again since it was asked. */
};

/* What asking a sample of a directory's files has shown. See engine/namespace/sample.h. */
struct sampling {
	bool done;
	bool described; /* Its marker or one of its files has a mode and owner of its own. */
	bool by_others; /* And tierfs did not store those. */
	/* Files that were stored within this time are presumed to have none. */
	int64_t plain_from_ns, plain_to_ns;
	uint32_t newcomers; /* Files that were listed since. */
};

struct inode {
	uint64_t ino; /* Never reused. */
	struct attributes attributes;
	int64_t atime_ns, ctime_ns;
	uint32_t names; /* 0: unlinked, and kept only until nothing uses it. */
	uint32_t rdev;
	uint64_t parent; /* With `name`, one of its names. */
	char name[NAME_MAX + 1];
	bool has_xattrs;
	uint32_t certainty;
	int64_t corrected_ns; /* When the cold tier last turned out to give other access than was shown. */
	uint64_t content;     /* A regular file's. */
	/* A directory's. */
	uint64_t entries, files, subdirectories;
	bool unlisted;
	bool mode_set, gid_set; /* Since it was made. An ACL counts as part of the mode. */
	struct sampling sampling;
	/* A symlink's target; or the cold key of an unlisted directory, which a rename does not change; or of
	 * a regular file with no names, the last one if an outside change took it. */
	char text[KEY_BYTES];
};

enum copy_form {
	COPY_NONE,
	COPY_PARTIAL,
	COPY_PLAIN,
	COPY_FRAMES, /* Whole and compressed (store/frames.h). Only on warm, and never of an open content. */
};

/* A content's one local copy. A partial one is a sparse file, its part, on each drive that has some of its
 * chunks. */
struct copy {
	uint32_t form;
	uint32_t drive;      /* Its number. For a partial copy, one that has a part. */
	uint64_t serial;     /* In its file name, so that no two copies ever share one. */
	uint64_t stamp;      /* An id taken after its last byte was written; see meta.synced_stamp (I1). */
	uint64_t disk_bytes; /* What it counts against the drive's capacity. */
	uint64_t chunks;     /* How many a partial copy holds. */
	bool sampled;        /* Plain, and found not to be worth compressing. */
	bool for_versions;   /* Plain, and passed through only to versions. */
	uint64_t part_bytes[DRIVES_MAX]; /* A partial copy's disk_bytes, by drive. */
};

/* A chunk of a partial copy. */
struct chunk_record {
	uint32_t drive;
	uint64_t stamp; /* As a copy's (I1). 0 in format 1, which kept none of these fields. */
	struct checksum sum;
};

struct content {
	uint64_t id;
	uint64_t ino;
	uint64_t size_bytes;
	uint64_t generation; /* With the flags, changed only by engine/state/content.h. */
	bool open;           /* It may be changing; its copy has the true size and mtime. */
	bool maybe_changed;  /* Open, and perhaps changed whatever copy_mtime_ns says. */
	bool fsynced;        /* Unflushed, and synced since it was last emptied. */
	bool promised;       /* Unflushed, and a handle may have synced it unseen (I4). */
	bool summed;         /* `sum` covers the bytes as last sealed. In a partial copy: the chunks held. */
	int64_t copy_mtime_ns; /* Open: the copy's mtime when last looked at. */
	struct checksum sum;
	struct copy copy;
	/* Where the cold tier has it, or an earlier generation. The key may be "". */
	uint64_t cold_generation;
	bool rewritten; /* Known not to begin with all of that. */
	bool appended;  /* Open, and its latest writer has O_APPEND. */
	char cold_version[VERSION_BYTES];
	char cold_key[KEY_BYTES];
};

/* What a cold key held when it was last seen or written. */
struct cold_record {
	struct object object;
	uint64_t id; /* A file's content; or the inode, which for a directory may be 0. It may be gone. */
	uint64_t generation;
	bool summed; /* If this node sent the bytes, or their content has moved on from them. */
	struct checksum sum;
	uint64_t former_version_hash; /* Its version before the cold tier was moved, or 0. */
};

/* A key whose wanted state may differ from the one seen. */
struct queued {
	uint64_t first_seq; /* When its oldest unflushed change was made; 0 if that is unknown. */
	uint64_t seq;       /* When its latest was. */
	int64_t since_ns, due_ns;
	bool tree;         /* Everything below it, wanted or seen, has yet to be queued. */
	bool forced;       /* Something else waits for it, so it waits for no delay and no earlier upload. */
	bool mapped;       /* Its writers have closed it, but a writable mapping remained. */
	bool tried;        /* A change to the key may have begun. */
	uint32_t attempts; /* Failures in a row. */
	int64_t failed_ns;
	char failure[512];
	int64_t changed_ns; /* When its latest change was made. */
	/* The oldest change that a rename or link has brought here since the key was last reconciled. */
	bool carried;
	uint64_t carried_seq;
	uint64_t tried_link; /* If the latest try was to put a symlink: cold_record_link_mark() of its target.
			      */
	uint32_t failure_code; /* The latest failure's errno. 0 if the key has been changed since. */
	bool held;             /* A removal that has waited for a failing upload since its latest change. */
};

/* A file or tree that was pinned by hand. */
struct pinned {
	uint32_t tier;
	int64_t until_ns; /* On the wall clock; 0 for good. */
};

/* Something the kernel may have cached that is no longer true: a name in `ino`, or with no name, `ino`. */
struct stale {
	uint64_t ino;
	char name[NAME_MAX + 1];
};

/* A request that has taken effect, in case the kernel sends it again. */
struct answered {
	uint64_t connection, unique, ino;
};

/* What the index knows of the drive that has a number. */
struct drive_record {
	char instance[17];     /* As in its marker; "" if the number is free. */
	uint64_t path_hash;    /* Of where it was at the latest mount, to know it by while it is away. */
	uint64_t synced_stamp; /* Ahead of meta.synced_stamp while another drive is failing. */
	bool drained;          /* It takes no new copies. */
	/* It was away after a power cut, and may have files above this id that the index never recorded. */
	uint64_t unsearched_id;
};

struct meta {
	char node[17];
	char cold[PATH_MAX];
	struct drive_record drives[DRIVES_MAX];
	/* While mounted, what changes if the disks' caches are lost. Empty after a clean stop. */
	char boot[64 + 42 * DRIVES_MAX];
	bool needs_sweep;      /* There may be copies that nothing names. */
	uint64_t synced_stamp; /* Copies stamped no later than this are on disk. */
	/* The latest backup: when it was made, and totals.changes as it began. */
	int64_t backup_ns;
	uint64_t backup_changes;
	/* The background scrub: when its latest pass began, and if that is unfinished, where it stands. */
	int64_t scrub_ns;
	bool scrubbing;
	uint32_t scrub_drive;
	uint64_t scrub_place;
	/* The origin of a cold directory (store/likeness.h). */
	uint64_t cold_root;
	int64_t cold_since_ns;
};

/* Of the copies on a drive, or on a tier. */
struct copy_totals {
	uint64_t files, used_bytes, unflushed_bytes, unflushed_disk_bytes;
};

/* Kept up by the index, in the same batch as what they count. */
struct totals {
	uint64_t files, directories, bytes, unlisted, queued, unflushed_files;
	uint64_t key_bytes_max; /* No key has been longer. */
	struct copy_totals tier[LOCAL_TIERS], drive[DRIVES_MAX];
	uint64_t compressed_files, compressed_plain_bytes, compressed_disk_bytes;
	uint64_t changes;        /* Rises with whatever could make a backup differ. */
	uint64_t deleted_id_max; /* No content with a higher id has been deleted. */
};

static inline bool content_flushed(const struct content *content)
{
	return content->cold_key[0] && content->cold_generation == content->generation;
}

static inline enum tier copy_tier(const struct copy *copy)
{
	return drive_number_tier(copy->drive);
}

static inline bool copy_is_whole(const struct copy *copy)
{
	return copy->form == COPY_PLAIN || copy->form == COPY_FRAMES;
}

static inline bool copy_is_on(const struct copy *copy, unsigned drive)
{
	return copy->form == COPY_PARTIAL ? copy->part_bytes[drive] > 0
					  : copy_is_whole(copy) && copy->drive == drive;
}

static inline uint64_t copy_drive_bytes(const struct copy *copy, unsigned drive)
{
	return copy->form == COPY_PARTIAL ? copy->part_bytes[drive]
	       : copy_is_on(copy, drive)  ? copy->disk_bytes
					  : 0;
}

static inline uint64_t copy_tier_bytes(const struct copy *copy, enum tier tier)
{
	uint64_t bytes = 0;
	for (unsigned drive = tier; drive < DRIVES_MAX; drive += LOCAL_TIERS)
		bytes += copy_drive_bytes(copy, drive);
	return bytes;
}

static inline bool copy_is_in(const struct copy *copy, enum tier tier)
{
	return copy_is_whole(copy) ? copy_tier(copy) == tier : copy_tier_bytes(copy, tier) > 0;
}

/* The slowest tier that a read of it may need. A partial copy can have every chunk, and on several drives. */
static inline enum tier content_tier(const struct content *content)
{
	const struct copy *copy = &content->copy;
	if (copy->form == COPY_NONE || (copy->form == COPY_PARTIAL && copy->disk_bytes < content->size_bytes))
		return TIER_COLD;
	return copy_is_in(copy, TIER_WARM) ? TIER_WARM : TIER_HOT;
}

static inline uint64_t content_chunks(uint64_t size_bytes)
{
	return (size_bytes + CHUNK_BYTES - 1) / CHUNK_BYTES;
}

/* The length of `count` chunks from `first`, which is in the file or at its end. */
static inline uint64_t content_chunk_bytes(uint64_t size_bytes, uint64_t first, uint64_t count)
{
	uint64_t left_bytes = size_bytes - first * CHUNK_BYTES;
	return count * CHUNK_BYTES < left_bytes ? count * CHUNK_BYTES : left_bytes;
}
