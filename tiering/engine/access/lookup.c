#include "lookup.h"

#include "commit.h"
#include "describe.h"
#include "engine/namespace/listing.h"
#include "engine/versions/version_inode.h"
#include "index/namespace.h"
#include "sharing.h"
#include "view.h"

static int lookup_absent(enum validity validity, struct description *ret)
{
	*ret = (struct description){.name = validity};
	return 0;
}

int lookup_in_version(struct call *call, uint64_t parent, const char *name, struct description *ret)
{
	uint64_t ino;
	int r = version_inode_find(call->engine, parent, name, &ino);
	return r == -ENOENT ? lookup_absent(VALID_UNTIL_STALE, ret)
	       : r < 0      ? r
			    : describe_inode(call, ino, ret);
}

int lookup_live(struct call *call, uint64_t parent, const char *name, struct description *ret)
{
	struct engine *engine = call->engine;
	struct entry entry;
	struct inode directory;
	TRY(view_lookup(call, parent, name));
	/* First, as only a miss that comes after seeing the directory listed is final. */
	TRY(call_load_inode(call, parent, &directory));
	int r = index_get_entry(engine->index, parent, name, &entry);
	if (r != -ENOENT)
		return r < 0 ? r : describe_entry(call, parent, name, entry.ino, ret);

	if (!version_inode_root_is_known(engine, &directory, name))
		r = listing_probe(engine, &directory, name, &call->waiter);
	if (r != -ENOENT)
		return r;
	uint64_t root;
	r = version_inode_find_root(engine, &directory, name, &call->waiter, &root);
	if (r != -ENOENT && r != -EINVAL)
		return r < 0 ? r : describe_inode(call, root, ret);
	/* Any node may make a shared path, or a version. */
	if (directory.unlisted || sharing_concerns_name(call, parent, name))
		return lookup_absent(VALID_NOW, ret);
	TRY(view_absent(call, parent, name, ret));
	return r == -EINVAL ? 0 : lookup_absent(VALID_NOW, ret);
}
