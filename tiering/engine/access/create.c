#include "create.h"

#include "base/log.h"
#include "commit.h"
#include "engine/description.h"
#include "engine/files/copy.h"
#include "engine/files/durability.h"
#include "engine/files/heat_table.h"
#include "engine/files/orphans.h"
#include "engine/files/writing.h"
#include "engine/placement/headroom.h"
#include "engine/state/live_policy.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "parent.h"
#include "refused.h"

#define NAMES_MAX 65000

/* Loads the parent, and gives the key of a name that is free in it; with no name, the parent's. */
static int create_check(struct call *call, const struct creation *creation, struct inode *ret_parent,
			char **ret_key)
{
	struct entry taken;
	TRY(parent_load(call, creation->parent, ret_parent));
	if (!creation->name)
		return names_key(call->engine->index, ret_parent, ret_key);
	TRY(parent_new_key(call, ret_parent, creation->name, creation->mode, ret_key));
	int r = index_get_entry(call->engine->index, creation->parent, creation->name, &taken);
	return r == 0 ? -EEXIST : r == -ENOENT ? refused_create(call, *ret_key, creation->mode) : r;
}

static void create_name(struct call *call, struct inode *parent, const char *name, const char *key,
			struct inode *inode)
{
	names_add(call->engine->index, parent, name, names_cookie_made(index_new_id(call->engine->index)),
		  inode);
	names_put_modified(call->engine->index, parent);
	index_note_key_bytes(call->engine->index, strlen(key));
	if (names_type_is_stored(inode->attributes.mode))
		queue_key(call->engine, key);
}

static struct attributes create_attributes(struct call *call, const struct creation *creation,
					   const struct inode *parent)
{
	struct attributes attributes = {creation->mode, call->uid, call->gid, 0};
	if (parent->attributes.mode & S_ISGID) {
		attributes.gid = parent->attributes.gid;
		attributes.mode |= S_ISDIR(creation->mode) ? S_ISGID : 0;
	}
	acl_inherit(&attributes, &parent->attributes, creation->umask);
	return attributes;
}

/* `content` is a regular file's, or NULL. */
static int create_inode(struct call *call, const struct creation *creation, struct content *content)
{
	TRANSACTION(call->engine->index);
	struct inode parent, inode;

	g_autofree char *key = NULL;
	TRY(create_check(call, creation, &parent, &key));

	struct attributes attributes = create_attributes(call, creation, &parent);
	attributes.mtime_ns = content ? content->copy_mtime_ns : clock_wall_ns();
	names_init_inode(&inode, content ? content->id : index_new_id(call->engine->index), &attributes);
	inode.rdev = creation->rdev;
	if (creation->target)
		g_strlcpy(inode.text, creation->target, sizeof(inode.text));
	if (content) {
		inode.content = content->id;
		index_add_content(call->engine->index, content);
	}
	if (creation->name) {
		create_name(call, &parent, creation->name, key, &inode);
		index_add_inode(call->engine->index, &inode);
	} else {
		index_put_inode(call->engine->index,
				&inode); /* As an orphan, so that a crash leaves nothing. */
	}
	return call_commit(call, inode.ino);
}

static int create_file(struct call *call, const struct creation *creation)
{
	struct engine *engine = call->engine;
	struct inode parent;
	struct content content;
	g_autofree char *key = NULL;
	TRY(create_check(call, creation, &parent, &key));
	struct drive *drive;
	TRY(headroom_choose_drive(engine, &call->waiter, &drive));
	struct rule_result rule_result = live_policy_for(engine, &(struct rule_subject){.key = key});
	drive = headroom_follow_rules(drive, &rule_result);
	struct attributes attributes = create_attributes(call, creation, &parent);
	int r = writing_create(drive, engine_new_id(engine), creation->name ? key : "", &attributes, &content,
			       &call->err);
	if (r < 0)
		return headroom_choose_again(drive, r, &call->waiter);
	r = create_inode(call, creation, &content);
	if (r < 0)
		local_remove(content_local(engine, &content), content_copy_name(&content));
	else if (!creation->name)
		orphans_add(engine, content.id);
	return r;
}

int create_run(struct call *call, const struct creation *creation)
{
	return S_ISREG(creation->mode) ? create_file(call, creation) : create_inode(call, creation, NULL);
}

static int create_link_commit(struct call *call, uint64_t parent_ino, const char *name, struct inode *inode)
{
	TRANSACTION(call->engine->index);
	struct inode parent;
	g_autofree char *key = NULL;
	TRY(call_load_inode(call, inode->ino, inode));
	bool removed = !inode->names && inode->parent; /* One that never had a name has no parent. */
	if (removed || inode->names >= NAMES_MAX)
		return removed ? -ENOENT : -EMLINK;
	TRY(create_check(call, &(struct creation){parent_ino, name, inode->attributes.mode}, &parent, &key));
	if (!inode->names)
		index_delete_orphan(call->engine->index, inode->ino);
	create_name(call, &parent, name, key, inode);
	if (names_type_is_stored(inode->attributes.mode))
		queue_link(call->engine, inode, key);
	inode->ctime_ns = parent.ctime_ns;
	index_put_inode(call->engine->index, inode);
	return call_commit(call, inode->ino);
}

int create_link(struct call *call, uint64_t ino, uint64_t parent, const char *name)
{
	struct inode inode = {.ino = ino};
	TRY(ino_is_version(ino) ? -EXDEV : create_link_commit(call, parent, name, &inode));
	if (inode.names > 1)
		return 0;
	/* Its first name. A crash must now treat it as it would a temporary file that was renamed. */
	orphans_remove(call->engine, ino);
	heat_table_moved(call->engine, ino, parent);
	copy_relabel(call->engine, &inode);
	struct error err;
	if (durability_note_renamed(call->engine, &inode, &err) < 0) /* The link stands. */
		log_error("%s", err.text);
	return 0;
}
