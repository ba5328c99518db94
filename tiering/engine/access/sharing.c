#include "sharing.h"

#include "base/key.h"
#include "consistency.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/state/names.h"
#include "engine/state/shared_scope.h"
#include "index/namespace.h"

/* The key of `name` in a directory, or with no name, of the inode. NULL if that cannot matter. */
static char *sharing_key(struct call *call, uint64_t ino, const char *name, bool is_directory)
{
	g_autofree char *key = NULL;
	if (!consistency_in_use(call->engine) || names_key_of(call->engine->index, ino, &key) < 0)
		return NULL;
	return name ? key_child(key, name, is_directory) : g_steal_pointer(&key);
}

bool sharing_concerns(struct call *call, uint64_t ino)
{
	g_autofree char *key = sharing_key(call, ino, NULL, false);
	return key && consistency_of(call->engine, key);
}

bool sharing_concerns_name(struct call *call, uint64_t parent, const char *name)
{
	g_autofree char *key = sharing_key(call, parent, name, false);
	return key && consistency_of_name(call->engine, key);
}

int sharing_check(struct call *call, uint64_t parent, const char *name)
{
	g_autofree char *key = sharing_key(call, parent, name, false);
	return key ? consistency_check(call->engine, key, &call->waiter) : 0;
}

int sharing_relist(struct call *call, uint64_t ino, const char *name, bool deep, enum wait_reason step)
{
	struct inode inode;
	g_autofree char *key = sharing_key(call, ino, name, true);
	if (!key || !key_is_directory(key) || names_resolve(call->engine->index, key, &inode) < 0)
		return 0;
	return consistency_relist(call->engine, key, deep, &call->waiter, step);
}

int sharing_publish(struct call *call, uint64_t ino, const char *name, bool is_directory,
		    enum wait_reason step)
{
	g_autofree char *key = sharing_key(call, ino, name, is_directory);
	return key && key[0] ? consistency_publish(call->engine, key, &call->waiter, step) : 0;
}

int sharing_publish_rename(struct call *call, const struct renaming *renaming)
{
	struct index *index = call->engine->index;
	struct entry moved, back;
	if (!consistency_in_use(call->engine) ||
	    index_get_entry(index, renaming->to_parent, renaming->to_name, &moved) < 0)
		return 0;
	if (index_get_entry(index, renaming->from_parent, renaming->from_name, &back) < 0)
		back.type = moved.type;
	TRY(sharing_publish(call, renaming->to_parent, renaming->to_name, S_ISDIR(moved.type), WAIT_PUBLISH));
	return sharing_publish(call, renaming->from_parent, renaming->from_name, S_ISDIR(back.type),
			       WAIT_PUBLISH_SOURCE);
}

void sharing_limit_validity(struct call *call, uint64_t parent, const char *name,
			    struct description *description)
{
	g_autofree char *key = sharing_key(call, parent, name, S_ISDIR(description->stat.st_mode));
	enum shared_scope scope = key ? consistency_of(call->engine, key) : SHARED_NOWHERE;
	if (scope)
		description->name = scope == SHARED_HERE ? VALID_NOW : VALID_BRIEFLY;
}

int sharing_close(struct call *call, uint64_t ino, bool write)
{
	/* Only an old kernel reports a reader's close, and sparing it that is worth more than a later rule.
	 */
	if (!write && !consistency_in_use(call->engine)) {
		call->engine->handover->hears_closes = false;
		return -ENOSYS;
	}
	AUTO_FILE struct file *file = file_find(call->engine, ino);
	if (!write || !file || !file->writers)
		return 0;
	TRY(sharing_publish(call, ino, NULL, false, WAIT_PUBLISH));
	file->closing_ns = clock_steady_ns();
	return 0;
}
