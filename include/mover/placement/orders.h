/* orders: what an operator asks for by hand. These block, and report progress on the caller's thread. */
#pragma once

#include "mover/writeback/writeback.h"

/* Calls `visit` for each regular file at or below `ino`, listing directories as needed. */
typedef int walk_fn(void *arg, const struct inode *inode, const struct content *content);
int walk_files(struct tiers *tiers, uint64_t ino, walk_fn *visit, void *arg, struct progress *progress,
	       struct error *err);
/* The same, but only in the directories that `enter` accepts. */
typedef bool walk_enter_fn(void *arg, const struct inode *directory);
int walk_some_files(struct tiers *tiers, uint64_t ino, walk_enter_fn *enter, walk_fn *visit, void *arg,
		    struct progress *progress, struct error *err);
/* Of the files sorted by directory and then by name, as in a manifest, every `count`th, from the one at
 * `number`. */
struct shard {
	uint32_t number, count; /* A count of 0 is all of them. */
	uint64_t passed;
};
static inline bool shard_takes_next(struct shard *shard)
{
	return !shard->count || shard->passed++ % shard->count == shard->number;
}
/* Like walk_files(), for those of the shard. The count goes on from one call to the next. */
int walk_shard(struct tiers *tiers, uint64_t ino, struct shard *shard, walk_fn *visit, void *arg,
	       struct progress *progress, struct error *err);
/* The inodes, less repeats and those that lie below another. The caller frees it. */
GArray *walk_roots(struct tiers *tiers, const GArray *inodes);

/* A walk meets a file once for each of its names. `linked` is a set that starts empty. */
static inline bool walk_is_first_visit(GHashTable *linked, const struct inode *inode)
{
	return inode->names <= 1 || g_hash_table_add(linked, GSIZE_TO_POINTER(inode->ino));
}

enum order_kind {
	ORDER_PROMOTE, /* To `to` or above. */
	ORDER_DEMOTE,  /* To `to` or below, flushing first. */
	ORDER_PIN,     /* To `to`, to stay. */
};

struct order_request {
	enum order_kind kind;
	enum tier to;
	int64_t for_ns; /* How long a pin lasts; 0 for good. */
	bool dry_run;   /* Only checks, and reports as done what it would move. */
	struct shard shard;
};

/* Refuses, before moving any, if the files cannot all fit. Those that a rule or a pin holds elsewhere are
 * left, with a remark in progress->note; it fails if that is all of them. */
int order_move(struct tiers *tiers, const GArray *inodes, const struct order_request *request,
	       struct progress *progress, struct error *err);
/* Brings the files to the shared tier, and not to this node. `to` is not used. */
int order_share(struct tiers *tiers, const GArray *inodes, const struct order_request *request,
		struct progress *progress, struct error *err);
int order_unpin(struct tiers *tiers, const GArray *inodes, struct progress *progress, struct error *err);
/* Brings every pinned file to its tier. -EBUSY if only files that are in use are left. */
int order_restore_pins(struct tiers *tiers, struct error *err);

/* What the content takes up on `tier`, or would. */
static inline uint64_t order_disk_bytes(const struct content *content, enum tier tier)
{
	return content->copy.form == COPY_FRAMES && content->copy.tier == tier
		       ? content->copy.disk_bytes
		       : local_disk_bytes(content->size_bytes);
}

/* Adds one row, which says where a file or tree is, how hot, under which rules, and what would move it. */
int explain_describe(struct tiers *tiers, uint64_t ino, json_t *rows, struct progress *progress,
		     struct error *err);

/* The tiers' part of `tierfs status`; paths of files only with `names`. */
json_t *describe_status(struct tiers *tiers, bool names);
/* -ENODATA unless it is a regular file. */
int describe_file(struct tiers *tiers, uint64_t ino, json_t **ret);
