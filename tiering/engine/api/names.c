#include "engine/names.h"

#include "base/clock.h"
#include "engine/access/commit.h"
#include "engine/access/create.h"
#include "engine/access/describe.h"
#include "engine/access/lookup.h"
#include "engine/access/readdir.h"
#include "engine/access/remove.h"
#include "engine/access/rename.h"
#include "engine/access/setattr.h"
#include "engine/access/sharing.h"
#include "engine/access/verdict.h"
#include "engine/access/view.h"
#include "engine/access/xattr.h"
#include "engine/files/file_table.h"
#include "engine/files/orphans.h"
#include "engine/namespace/learn.h"
#include "engine/versions/version.h"
#include "engine/versions/version_inode.h"

#define UNLIMITED_BYTES (UINT64_C(1) << 50)
#define UNLIMITED_FILES (UINT64_C(1) << 32)

static int names_await_attributes(struct call *call, const struct description *description)
{
	return description->unsettled
		       ? learn_await_settled(call->engine, description->stat.st_ino, &call->waiter)
		       : 0;
}

int engine_lookup(struct call *call, uint64_t parent, const char *name, struct description *ret)
{
	if (strlen(name) > NAME_MAX)
		return -ENAMETOOLONG;
	if (ino_is_version(parent))
		return lookup_in_version(call, parent, name, ret);
	TRY(sharing_check(call, parent, name));
	TRY(lookup_live(call, parent, name, ret));
	TRY(verdict_on_lookup(call, parent));
	return names_await_attributes(call, ret);
}

int engine_describe(struct call *call, uint64_t ino, struct description *ret)
{
	TRY(describe_inode(call, ino, ret));
	if (ino_is_version(ino) || !S_ISDIR(ret->stat.st_mode))
		return names_await_attributes(call, ret);
	TRY(view_renew(call, ino));
	TRY(describe_inode(call, ino, ret));
	ret->valid_ns = ret->valid_ns ?: NS_PER_S; /* Asking again at once would get no better answer. */
	return names_await_attributes(call, ret);
}

int engine_read_link(struct call *call, uint64_t ino, char ret[KEY_BYTES])
{
	if (ino_is_version(ino)) {
		AUTO_VERSION struct version *version = NULL;
		struct manifest_entry entry;
		TRY(version_inode_get(call->engine, ino, &version, &entry));
		g_strlcpy(ret, entry.source, KEY_BYTES);
	} else {
		struct inode inode;
		TRY(call_load_inode(call, ino, &inode));
		g_strlcpy(ret, inode.text, KEY_BYTES);
	}
	return 0;
}

void engine_forget(struct engine *engine, uint64_t ino)
{
	orphans_reap(engine, ino);
}

void engine_measure(struct engine *engine, struct statvfs *ret)
{
	struct totals totals = index_totals(engine->index);
	uint64_t total_bytes, free_bytes;
	int r = engine->store->ops->space(engine->store, &total_bytes, &free_bytes);
	if (r < 0)
		free_bytes = r == -ENOTSUP ? UNLIMITED_BYTES : 0;
	free_bytes -= MIN(free_bytes,
			  totals.tier[TIER_HOT].unflushed_bytes + totals.tier[TIER_WARM].unflushed_bytes);

	*ret = (struct statvfs){
		.f_bsize = LOCAL_BLOCK_BYTES,
		.f_frsize = LOCAL_BLOCK_BYTES,
		.f_blocks =
			local_disk_bytes(totals.bytes) / LOCAL_BLOCK_BYTES + free_bytes / LOCAL_BLOCK_BYTES,
		.f_bfree = free_bytes / LOCAL_BLOCK_BYTES,
		.f_bavail = free_bytes / LOCAL_BLOCK_BYTES,
		.f_files = totals.files + totals.directories + UNLIMITED_FILES,
		.f_ffree = UNLIMITED_FILES,
		.f_namemax = NAME_MAX,
	};
}

int engine_open_directory(struct call *call, uint64_t ino, enum validity *ret_listing)
{
	bool changed = false;
	if (!ino_is_version(ino)) {
		TRY(sharing_relist(call, ino, NULL, false, WAIT_CHECK));
		TRY(view_open_directory(call, ino, &changed));
	}
	*ret_listing = changed || sharing_concerns(call, ino) ? VALID_NOW : VALID_UNTIL_STALE;
	return 0;
}

int engine_list(struct call *call, uint64_t ino, uint64_t after, struct listing_page *page)
{
	if (ino_is_version(ino))
		return readdir_version(call, ino, after, page);
	TRY(view_list(call, ino, after));
	return readdir_live(call, ino, after, page);
}

int engine_sync_names(struct call *call)
{
	return index_sync_all(call->engine->index, &call->err);
}

int engine_create(struct call *call, const struct creation *creation, bool opens, struct description *ret)
{
	if (!call->changed_ino) {
		TRY(creation->name && !S_ISDIR(creation->mode)
			    ? view_create(call, creation->parent, creation->name)
			    : 0);
		TRY(create_run(call, creation));
		if (creation->name)
			view_note_name(call, creation->parent);
	}
	if (!creation->name)
		return describe_inode(call, call->changed_ino, ret);
	if (!opens)
		TRY(sharing_publish(call, creation->parent, creation->name, S_ISDIR(creation->mode),
				    WAIT_PUBLISH));
	return describe_entry(call, creation->parent, creation->name, call->changed_ino, ret);
}

int engine_link(struct call *call, uint64_t ino, uint64_t parent, const char *name, struct description *ret)
{
	if (!call->changed_ino)
		TRY(create_link(call, ino, parent, name));
	TRY(sharing_publish(call, parent, name, false, WAIT_PUBLISH));
	return describe_entry(call, parent, name, ino, ret);
}

int engine_remove(struct call *call, uint64_t parent, const char *name, bool directory)
{
	if (!call->changed_ino) {
		TRY(directory ? sharing_relist(call, parent, name, false, WAIT_CHECK) : 0);
		TRY(remove_run(call, parent, name, directory));
	}
	return sharing_publish(call, parent, name, directory, WAIT_PUBLISH);
}

int engine_rename(struct call *call, const struct renaming *renaming)
{
	if (renaming->flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	if (!call->changed_ino) {
		/* Other nodes may have put files in either directory. */
		TRY(sharing_relist(call, renaming->from_parent, renaming->from_name, true,
				   WAIT_CHECK_SOURCE));
		TRY(sharing_relist(call, renaming->to_parent, renaming->to_name, true, WAIT_CHECK));
		TRY(view_rename(call, renaming));
		TRY(rename_run(call, renaming));
		view_note_name(call, renaming->to_parent);
	}
	return sharing_publish_rename(call, renaming);
}

/* If the file has writers, their close does it. */
static int names_publish_attributes(struct call *call, uint64_t ino)
{
	return file_has_writers(call->engine, ino) ? 0
						   : sharing_publish(call, ino, NULL, false, WAIT_PUBLISH);
}

int engine_set_attributes(struct call *call, uint64_t ino, const struct stat *wanted, unsigned set,
			  struct description *ret)
{
	if (!(call->waiter.waited & WAIT_PUBLISH))
		TRY(setattr_run(call, ino, wanted, set));
	TRY(names_publish_attributes(call, ino));
	return describe_inode(call, ino, ret);
}

int engine_drop_privileges(struct call *call, uint64_t ino)
{
	return setattr_drop_privileges(call, ino);
}

int engine_get_xattr(struct call *call, uint64_t ino, const char *name, GBytes **ret)
{
	return xattr_get(call, ino, name, ret);
}

int engine_list_xattrs(struct call *call, uint64_t ino, GString *list)
{
	return xattr_list(call, ino, call->uid == 0, list);
}

int engine_set_xattr(struct call *call, uint64_t ino, const char *name, const char *value, size_t bytes,
		     int flags)
{
	int kind = acl_kind_of_xattr(name);
	if (kind < 0)
		return call->changed_ino ? 0 : xattr_change(call, ino, name, value, bytes, flags);
	if (!(call->waiter.waited & WAIT_PUBLISH))
		TRY(setattr_acl(call, ino, kind, value, bytes));
	return names_publish_attributes(call, ino);
}
