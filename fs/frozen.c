/* A version's names and attributes, from its manifest. They never change, and nothing can change them. */
#include "fs/operations.h"
#include "fs/planfile.h"
#include "fs/protocol.h"
#include "mover/versions/holder.h"

static void frozen_fill(uint64_t ino, const struct manifest_entry *entry, struct fuse_entry_param *ret)
{
	const struct attributes *attributes = &entry->attributes;
	struct timespec time = clock_to_timespec(attributes->mtime_ns);
	uint64_t size_bytes = S_ISDIR(attributes->mode)   ? LOCAL_BLOCK_BYTES
			      : S_ISLNK(attributes->mode) ? strlen(entry->source)
							  : entry->size_bytes;
	*ret = (struct fuse_entry_param){
		.ino = ino,
		.attr = {.st_ino = ino,
			 .st_mode = attributes->mode,
			 .st_nlink = 1,
			 .st_uid = attributes->uid,
			 .st_gid = attributes->gid,
			 .st_size = (off_t)size_bytes,
			 .st_blksize = PREFERRED_IO_BYTES,
			 .st_blocks = (blkcnt_t)(local_disk_bytes(entry->size_bytes) / 512),
			 .st_atim = time,
			 .st_mtim = time,
			 .st_ctim = time},
		.attr_timeout = CACHE_LONG_S,
		/* A version may be deleted on another node, or hidden by a real file of its name. */
		.entry_timeout = entry->path[0] ? CACHE_LONG_S : 0,
	};
}

int frozen_describe(struct request *request, uint64_t ino, struct fuse_entry_param *ret)
{
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(frozen_get(request->tiers, ino, &version, &entry));
	frozen_fill(ino, &entry, ret);
	return 0;
}

int frozen_reply_lookup(struct request *request, uint64_t parent, const char *name)
{
	uint64_t ino;
	int r = frozen_find(request->tiers, parent, name, &ino);
	if (r != -ENOENT)
		return r < 0 ? r : lookup_reply_entry(request, parent, name, ino);
	if (g_str_equal(name, PROTOCOL_PLAN_NAME))
		return planfile_reply_entry(request, parent);
	fuse_reply_entry(request->req, &(struct fuse_entry_param){.entry_timeout = CACHE_LONG_S});
	return REPLIED;
}

int frozen_reply_link(struct request *request, uint64_t ino)
{
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(frozen_get(request->tiers, ino, &version, &entry));
	fuse_reply_readlink(request->req, entry.source);
	return REPLIED;
}

int frozen_list(struct request *request, uint64_t ino, uint64_t after, frozen_add_fn *add, void *arg)
{
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(frozen_get(request->tiers, ino, &version, &entry));
	g_autofree char *prefix = g_strconcat(entry.path, entry.path[0] ? "/" : "", NULL);
	/* An entry's cookie is its number, after those of "." and "..". */
	uint64_t number = after - 1;
	if (after == DOT_COOKIES && prefix[0])
		TRY(manifest_seek(version->manifest, prefix, &number));
	for (;; number++) {
		int r = manifest_get(version->manifest, number, &entry);
		if (r < 0 || !g_str_has_prefix(entry.path, prefix) ||
		    strchr(entry.path + strlen(prefix), '/'))
			return r == -ENOENT ? 0 : r;
		struct fuse_entry_param described;
		frozen_fill(frozen_ino(version, number), &entry, &described);
		if (!add(arg, entry.path + strlen(prefix), &described, number + DOT_COOKIES))
			return 0;
	}
}
