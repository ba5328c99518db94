/* Names and attributes, all from the index. */
#include "fs/operations.h"
#include "fs/planfile.h"
#include "fs/protocol.h"
#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"
#include "mover/versions/holder.h"
#include "mover/writeback/written.h"

#include <sys/statvfs.h>

#define UNLIMITED_BYTES (UINT64_C(1) << 50)
#define UNLIMITED_FILES (UINT64_C(1) << 32)

int lookup_inode(struct request *request, uint64_t ino, struct inode *ret)
{
	int r = ino_is_frozen(ino) ? -EROFS : index_get_inode(request->index, ino, ret);
	return r == -ENOENT ? -ESTALE : r;
}

/* Returns whether a writer may be changing it unseen. */
static int lookup_measure(struct request *request, struct inode *inode, uint64_t position, struct stat *ret)
{
	struct content content;
	int r = index_get_content(request->index, inode->content, &content);
	if (r < 0)
		return r == -ENOENT ? -ESTALE : r;
	/* It may have been sealed since the inode was read, which would then be out of date for good. */
	if (index_position(request->index) != position)
		TRY(lookup_inode(request, inode->ino, inode));
	written_look(request->tiers, inode, &content);

	/* Holes are known only in what was written here; tools take fewer blocks than bytes for holes. */
	bool exact = content.copy.form == COPY_PLAIN && content.generation > 1;
	ret->st_size = (off_t)content.size_bytes;
	ret->st_blocks =
		(blkcnt_t)((exact ? content.copy.disk_bytes : local_disk_bytes(content.size_bytes)) / 512);
	return content.open;
}

int lookup_describe(struct request *request, uint64_t ino, struct fuse_entry_param *ret)
{
	if (ino_is_frozen(ino))
		return frozen_describe(request, ino, ret);
	struct inode inode;
	uint64_t position = index_position(request->index);
	TRY(lookup_inode(request, ino, &inode));
	*ret = (struct fuse_entry_param){.ino = ino, .entry_timeout = CACHE_LONG_S};
	struct stat *st = &ret->attr;
	int changing = inode.unlisted;
	if (inode.content)
		TRY(changing = lookup_measure(request, &inode, position, st));
	ret->attr_timeout = changing ? CACHE_BRIEF_S : CACHE_LONG_S;

	st->st_ino = ino;
	st->st_mode = inode.attributes.mode;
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
	}
	return 0;
}

int lookup_reply_entry(struct request *request, uint64_t parent, const char *name, uint64_t ino)
{
	struct fuse_entry_param entry;
	TRY(lookup_describe(request, ino, &entry));
	if (!ino_is_frozen(ino))
		sharing_limit_caching(request, parent, name, &entry);
	fuse_reply_entry(request->req, &entry);
	return REPLIED;
}

int lookup_reply_attributes(struct request *request, uint64_t ino)
{
	struct fuse_entry_param entry;
	TRY(lookup_describe(request, ino, &entry));
	fuse_reply_attr(request->req, &entry.attr, entry.attr_timeout);
	return REPLIED;
}

static int lookup_name(struct request *request, uint64_t parent, const char *name)
{
	if (strlen(name) > NAME_MAX)
		return -ENAMETOOLONG;
	if (ino_is_frozen(parent))
		return frozen_reply_lookup(request, parent, name);
	TRY(sharing_check(request, parent, name));
	struct entry entry;
	struct inode directory;
	int r = index_get_entry(request->index, parent, name, &entry);
	if (r == -ENOENT) { /* Only a miss that comes after seeing the directory listed is final. */
		TRY(lookup_inode(request, parent, &directory));
		r = index_get_entry(request->index, parent, name, &entry);
	}
	if (r != -ENOENT)
		return r < 0 ? r : lookup_reply_entry(request, parent, name, entry.ino);

	r = listing_probe(request->tiers, &directory, name, &request->waiter);
	if (r != -ENOENT)
		return r;
	if (g_str_equal(name, PROTOCOL_PLAN_NAME))
		return planfile_reply_entry(request, parent);
	uint64_t root;
	r = frozen_find_root(request->tiers, &directory, name, &request->waiter, &root);
	if (r != -ENOENT && r != -EINVAL)
		return r < 0 ? r : lookup_reply_entry(request, parent, name, root);
	/* Any node may make a version, or a shared path. */
	bool lasts = !directory.unlisted && r == -EINVAL && !sharing_concerns_name(request, parent, name);
	fuse_reply_entry(request->req, &(struct fuse_entry_param){.entry_timeout = lasts ? CACHE_LONG_S : 0});
	return REPLIED;
}

void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	request_end(req, lookup_name(request_of(req), parent, name));
}

void op_forget(fuse_req_t req, fuse_ino_t ino, uint64_t lookups)
{
	orphans_reap(request_of(req)->tiers, ino);
	fuse_reply_none(req);
}

void op_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	request_end(req, lookup_reply_attributes(request_of(req), ino));
}

void op_readlink(fuse_req_t req, fuse_ino_t ino)
{
	struct inode inode;
	struct request *request = request_of(req);
	int r = ino_is_frozen(ino) ? frozen_reply_link(request, ino) : lookup_inode(request, ino, &inode);
	if (r)
		request_end(req, r);
	else
		fuse_reply_readlink(req, inode.text);
}

/* Used is what the namespace holds, and free is what the cold tier could still take. */
void op_statfs(fuse_req_t req, fuse_ino_t ino)
{
	struct tiers *tiers = request_of(req)->tiers;
	struct totals totals = index_totals(tiers->index);
	uint64_t total_bytes, free_bytes;
	int r = tiers->store->ops->space(tiers->store, &total_bytes, &free_bytes);
	if (r < 0)
		free_bytes = r == -ENOTSUP ? UNLIMITED_BYTES : 0;
	free_bytes -= MIN(free_bytes,
			  totals.tier[TIER_HOT].unflushed_bytes + totals.tier[TIER_WARM].unflushed_bytes);

	fuse_reply_statfs(req, &(struct statvfs){
				       .f_bsize = LOCAL_BLOCK_BYTES,
				       .f_frsize = LOCAL_BLOCK_BYTES,
				       .f_blocks = local_disk_bytes(totals.bytes) / LOCAL_BLOCK_BYTES +
						   free_bytes / LOCAL_BLOCK_BYTES,
				       .f_bfree = free_bytes / LOCAL_BLOCK_BYTES,
				       .f_bavail = free_bytes / LOCAL_BLOCK_BYTES,
				       .f_files = totals.files + totals.directories + UNLIMITED_FILES,
				       .f_ffree = UNLIMITED_FILES,
				       .f_namemax = NAME_MAX,
			       });
}
