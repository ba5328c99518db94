#include "describe.h"

#include "commit.h"
#include "engine/files/writing.h"
#include "engine/namespace/learn.h"
#include "engine/state/content.h"
#include "engine/state/freshness.h"
#include "engine/versions/version.h"
#include "engine/versions/version_inode.h"
#include "index/contents.h"
#include "sharing.h"

/* Python and stdio read this much at a time. */
#define PREFERRED_IO_BYTES (128 * 1024)

/* Returns whether a writer may be changing it unseen. */
static int describe_content(struct call *call, struct inode *inode, uint64_t position, struct stat *ret)
{
	struct content content;
	int r = index_get_content(call->engine->index, inode->content, &content);
	if (r < 0)
		return r == -ENOENT ? -ESTALE : r;
	/* It may have been sealed since the inode was read, which would then be out of date for good. */
	if (index_position(call->engine->index) != position)
		TRY(call_load_inode(call, inode->ino, inode));
	writing_look(call->engine, inode, &content);

	/* Holes are known only in what was written here; tools take fewer blocks than bytes for holes. */
	bool exact = content.copy.form == COPY_PLAIN && content_was_written_here(&content);
	ret->st_size = (off_t)content.size_bytes;
	ret->st_blocks =
		(blkcnt_t)((exact ? content.copy.disk_bytes : local_disk_bytes(content.size_bytes)) / 512);
	return content.open;
}

/* A kernel that ignores the ACL would give its mask to the whole group (I10). */
static uint32_t describe_mode(const struct call *call, const struct attributes *attributes)
{
	return call->checks_acls ? attributes->mode : acl_mode_alone(attributes);
}

static int describe_live(struct call *call, uint64_t ino, struct description *ret)
{

	struct inode inode;
	uint64_t position = index_position(call->engine->index);
	TRY(call_load_inode(call, ino, &inode));
	*ret = (struct description){.name = VALID_UNTIL_STALE};
	struct stat *st = &ret->stat;
	int changing = inode.unlisted;
	if (inode.content)
		TRY(changing = describe_content(call, &inode, position, st));
	ret->unsettled = !learn_is_settled(call->engine, &inode);
	ret->attributes = changing || ret->unsettled ? VALID_BRIEFLY : VALID_UNTIL_STALE;

	st->st_ino = ino;
	st->st_mode = describe_mode(call, &inode.attributes);
	st->st_nlink = inode.names;
	st->st_uid = inode.attributes.uid;
	st->st_gid = inode.attributes.gid;
	st->st_rdev = inode.rdev;
	st->st_blksize = PREFERRED_IO_BYTES;
	st->st_atim = clock_to_timespec(inode.atime_ns);
	st->st_mtim = clock_to_timespec(inode.attributes.mtime_ns);
	st->st_ctim = clock_to_timespec(inode.ctime_ns);
	if (S_ISLNK(st->st_mode))
		st->st_size = (off_t)strlen(inode.text);
	if (S_ISDIR(st->st_mode)) {
		st->st_size = LOCAL_BLOCK_BYTES;
		/* 1 tells find(1) that the number of subdirectories is unknown. */
		st->st_nlink = !inode.names ? 0 : inode.unlisted ? 1 : 2 + inode.subdirectories;
		int64_t lease_ns = freshness_lease_ns(call->engine->freshness, ino, clock_steady_ns());
		ret->attributes = VALID_FOR;
		ret->valid_ns = inode.unlisted ? MIN(lease_ns, NS_PER_S) : lease_ns;
	}
	return 0;
}

void describe_version_entry(const struct call *call, uint64_t ino, const struct manifest_entry *entry,
			    struct description *ret)
{
	const struct attributes *attributes = &entry->attributes;
	struct timespec time = clock_to_timespec(attributes->mtime_ns);
	uint64_t size_bytes = S_ISDIR(attributes->mode)   ? LOCAL_BLOCK_BYTES
			      : S_ISLNK(attributes->mode) ? strlen(entry->source)
							  : entry->size_bytes;
	*ret = (struct description){
		.stat = {.st_ino = ino,
			 .st_mode = describe_mode(call, attributes),
			 .st_nlink = 1,
			 .st_uid = attributes->uid,
			 .st_gid = attributes->gid,
			 .st_size = (off_t)size_bytes,
			 .st_blksize = PREFERRED_IO_BYTES,
			 .st_blocks = (blkcnt_t)(local_disk_bytes(entry->size_bytes) / 512),
			 .st_atim = time,
			 .st_mtim = time,
			 .st_ctim = time},
		.attributes = VALID_UNTIL_STALE,
		/* A version may be deleted on another node, or hidden by a real file of its name. */
		.name = entry->path[0] ? VALID_UNTIL_STALE : VALID_NOW,
	};
}

int describe_inode(struct call *call, uint64_t ino, struct description *ret)
{
	if (!ino_is_version(ino))
		return describe_live(call, ino, ret);
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(version_inode_get(call->engine, ino, &version, &entry));
	describe_version_entry(call, ino, &entry, ret);
	if (version->kernel_serves && ino == version_ino(version, 0)) /* Or every path would come here. */
		ret->name = VALID_UNTIL_STALE;
	return 0;
}

int describe_entry(struct call *call, uint64_t parent, const char *name, uint64_t ino,
		   struct description *ret)
{
	TRY(describe_inode(call, ino, ret));
	if (!ino_is_version(ino))
		sharing_limit_validity(call, parent, name, ret);
	return 0;
}
