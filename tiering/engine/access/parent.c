#include "parent.h"

#include "base/key.h"
#include "commit.h"
#include "engine/namespace/listing.h"
#include "engine/state/names.h"

int parent_load(struct call *call, uint64_t ino, struct inode *ret)
{
	if (call->engine->read_only)
		return -EROFS;
	TRY(call_load_inode(call, ino, ret));
	if (!ret->names)
		return -ENOENT;
	return listing_need(call->engine, ret, &call->waiter);
}

int parent_key(struct call *call, const struct inode *parent, const char *name, uint32_t mode, char **ret)
{
	g_autofree char *above = NULL;
	TRY(names_key(call->engine->index, parent, &above));
	*ret = key_child(above, name, S_ISDIR(mode));
	return 0;
}

int parent_new_key(struct call *call, const struct inode *parent, const char *name, uint32_t mode, char **ret)
{
	struct store *store = call->engine->store;
	g_autofree char *as_directory = key_child("", name, true);
	if (parent->ino == ROOT_INO && g_str_equal(as_directory, STORE_PRIVATE))
		return -EPERM;
	if (S_ISLNK(mode) && store->lacks_symlinks)
		return -EPERM;
	TRY(parent_key(call, parent, name, mode, ret));
	if (strlen(name) > NAME_MAX || strlen(*ret) >= KEY_BYTES)
		return -ENAMETOOLONG;
	return names_type_is_stored(mode) ? store->ops->accepts(store, *ret) : 0;
}
