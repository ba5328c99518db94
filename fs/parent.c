/* The directory that an operation changes. */
#include "fs/operations.h"
#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"

int parent_load(struct request *request, uint64_t ino, struct inode *ret)
{
	if (request->tiers->read_only)
		return -EROFS;
	TRY(lookup_inode(request, ino, ret));
	if (!ret->names)
		return -ENOENT;
	return listing_need(request->tiers, ret, &request->waiter);
}

int parent_key(struct request *request, const struct inode *parent, const char *name, uint32_t mode,
	       char **ret)
{
	g_autofree char *above = NULL;
	TRY(names_key(request->index, parent, &above));
	*ret = key_child(above, name, S_ISDIR(mode));
	return 0;
}

int parent_new_key(struct request *request, const struct inode *parent, const char *name, uint32_t mode,
		   char **ret)
{
	struct store *store = request->tiers->store;
	g_autofree char *as_directory = key_child("", name, true);
	if (parent->ino == ROOT_INO && g_str_equal(as_directory, STORE_PRIVATE))
		return -EPERM;
	TRY(parent_key(request, parent, name, mode, ret));
	if (strlen(name) > NAME_MAX || strlen(*ret) >= KEY_BYTES)
		return -ENAMETOOLONG;
	return names_type_is_stored(mode) ? store->ops->accepts(store, *ret) : 0;
}
