/* New inodes, and new names for old ones. */
#include "fs/operations.h"
#include "mover/namespace/names.h"
#include "mover/placement/place.h"
#include "mover/placement/rulebook.h"
#include "mover/versions/holder.h"
#include "mover/writeback/queue.h"
#include "mover/writeback/written.h"

#include <fcntl.h>

#define NAMES_MAX 65000

struct creation {
	uint64_t parent;
	const char *name;
	uint32_t mode, rdev;
	const char *target;      /* A symlink's. */
	struct content *content; /* A regular file's. */
};

/* Loads the parent, and gives the key of a name that is free in it. */
static int create_check(struct request *request, const struct creation *creation, struct inode *ret_parent,
			char **ret_key)
{
	struct entry taken;
	TRY(parent_load(request, creation->parent, ret_parent));
	TRY(parent_new_key(request, ret_parent, creation->name, creation->mode, ret_key));
	int r = index_get_entry(request->index, creation->parent, creation->name, &taken);
	return r == 0 ? -EEXIST : r == -ENOENT ? 0 : r;
}

static void create_name(struct request *request, struct inode *parent, const char *name, const char *key,
			struct inode *inode)
{
	names_add(request->index, parent, name, names_cookie_made(index_new_id(request->index)), inode);
	names_put_modified(request->index, parent);
	index_note_key_bytes(request->index, strlen(key));
	if (names_type_is_stored(inode->attributes.mode))
		queue_key(request->tiers, key);
}

static struct attributes create_attributes(struct request *request, const struct creation *creation,
					   const struct inode *parent)
{
	struct attributes attributes = {creation->mode, request->header->uid, request->header->gid, 0};
	if (parent->attributes.mode & S_ISGID) {
		attributes.gid = parent->attributes.gid;
		attributes.mode |= S_ISDIR(creation->mode) ? S_ISGID : 0;
	}
	return attributes;
}

static int create_inode(struct request *request, const struct creation *creation)
{
	TRANSACTION(request->index);
	struct inode parent, inode;
	struct content *content = creation->content;
	g_autofree char *key = NULL;
	TRY(create_check(request, creation, &parent, &key));

	struct attributes attributes = create_attributes(request, creation, &parent);
	attributes.mtime_ns = content ? content->copy_mtime_ns : clock_wall_ns();
	names_init_inode(&inode, content ? content->id : index_new_id(request->index), &attributes);
	inode.rdev = creation->rdev;
	if (creation->target)
		g_strlcpy(inode.text, creation->target, sizeof(inode.text));
	if (content) {
		inode.content = content->ino = content->id;
		index_add_content(request->index, content);
	}
	create_name(request, &parent, creation->name, key, &inode);
	index_add_inode(request->index, &inode);
	return replay_commit(request, inode.ino);
}

static int create_file(struct request *request, struct creation creation)
{
	struct tiers *tiers = request->tiers;
	struct inode parent;
	struct content content;
	g_autofree char *key = NULL;
	TRY(create_check(request, &creation, &parent, &key));
	int tier = headroom_choose_tier(tiers, &request->waiter);
	TRY(tier);
	struct ruling ruling = rulebook_for(tiers, &(struct rule_subject){.key = key});
	tier = headroom_follow_rules(tiers, tier, &ruling);
	struct attributes attributes = create_attributes(request, &creation, &parent);
	int r = written_create(tiers, tier, tiers_new_id(tiers), key, &attributes, &content, &request->err);
	if (r < 0)
		return headroom_choose_again(tiers, tier, r, &request->waiter);
	creation.content = &content;
	r = create_inode(request, &creation);
	if (r < 0)
		local_remove(tiers_local(tiers, &content), content_copy_name(&content));
	return r;
}

static int create_once(struct request *request, const struct creation *creation)
{
	if (request->changed_ino)
		return 0;
	return S_ISREG(creation->mode) ? create_file(request, *creation) : create_inode(request, creation);
}

static int create_reply(struct request *request, const struct creation *creation)
{
	TRY(sharing_publish(request, creation->parent, creation->name, S_ISDIR(creation->mode),
			    WAIT_PUBLISH));
	return lookup_reply_entry(request, creation->parent, creation->name, request->changed_ino);
}

static void create_and_reply(fuse_req_t req, const struct creation *creation)
{
	struct request *request = request_of(req);
	int r = create_once(request, creation);
	request_end(req, r < 0 ? r : create_reply(request, creation));
}

void op_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t rdev)
{
	create_and_reply(req, &(struct creation){parent, name, mode, (uint32_t)rdev});
}

void op_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	create_and_reply(req, &(struct creation){parent, name, mode | S_IFDIR});
}

void op_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
	create_and_reply(req, &(struct creation){parent, name, S_IFLNK | 0777, .target = target});
}

static int create_and_open(struct request *request, const struct creation *creation, int flags)
{
	int r = create_once(request, creation);
	/* It has just come from outside. The kernel must look it up, to check who may open it. */
	if (r < 0)
		return r == -EEXIST && !(flags & O_EXCL) ? -ESTALE : r;

	struct fuse_entry_param entry;
	struct {
		struct fuse_entry_out entry;
		struct kernel_opened opened;
	} reply;
	TRY(lookup_describe(request, request->changed_ino, &entry));
	sharing_limit_caching(request, creation->parent, creation->name, &entry);
	TRY(handle_open(request, entry.ino, flags & ~O_TRUNC, &reply.opened));
	/* libfuse cannot say "passthrough" in this reply, but a listing's entry begins with the same fields.
	 */
	struct fuse_direntplus listed;
	fuse_add_direntry_plus(request->req, (char *)&listed, sizeof(listed), "", &entry, 0);
	reply.entry = listed.entry_out;
	return handle_reply(request, reply.opened.fh, &reply, sizeof(reply));
}

void op_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, struct fuse_file_info *info)
{
	request_end(req,
		    create_and_open(request_of(req), &(struct creation){parent, name, mode}, info->flags));
}

static int create_link(struct request *request, uint64_t ino, uint64_t parent_ino, const char *name)
{
	TRANSACTION(request->index);
	struct inode parent, inode;
	g_autofree char *key = NULL;
	TRY(ino_is_frozen(ino) ? -EXDEV : lookup_inode(request, ino, &inode));
	if (!inode.names || inode.names >= NAMES_MAX)
		return inode.names ? -EMLINK : -ENOENT;
	TRY(create_check(request, &(struct creation){parent_ino, name, inode.attributes.mode}, &parent,
			 &key));
	create_name(request, &parent, name, key, &inode);
	if (names_type_is_stored(inode.attributes.mode))
		queue_link(request->tiers, &inode, key);
	inode.ctime_ns = parent.ctime_ns;
	index_put_inode(request->index, &inode);
	return replay_commit(request, ino);
}

void op_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t parent, const char *name)
{
	struct request *request = request_of(req);
	int r = request->changed_ino ? 0 : create_link(request, ino, parent, name);
	request_end(req, r < 0 ? r : create_reply(request, &(struct creation){parent, name}));
}
