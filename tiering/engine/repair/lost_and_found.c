#include "lost_and_found.h"

#include "engine/state/content.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/stale.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"

void lost_and_found_point_at_cold(struct engine *engine, struct inode *inode, const char *key,
				  struct cold_record *seen)
{
	struct content content;
	content_init_from_cold(&content, index_new_id(engine->index), inode->ino, key, &seen->object);
	inode->content = seen->id = content.id;
	inode->attributes.mtime_ns = seen->object.attributes.mtime_ns;
	seen->generation = content.generation;
	index_add_content(engine->index, &content);
	index_put_cold_record(engine->index, key, seen);
}

void lost_and_found_add(struct engine *engine, struct inode *inode, const char *hint)
{
	struct index *index = engine->index;
	struct inode root, folder;
	struct entry entry;
	if (index_get_inode(index, ROOT_INO, &root) < 0)
		return;
	bool exists = names_child(index, ROOT_INO, LOST_AND_FOUND, &entry, &folder) == 0;
	if (!exists) {
		names_init_inode(&folder, index_new_id(index),
				 &(struct attributes){S_IFDIR | 0700, getuid(), getgid(), 0});
		names_add(index, &root, LOST_AND_FOUND, names_cookie_found(folder.ino), &folder);
		index_add_inode(index, &folder);
		names_put_modified(index, &root);
		queue_key(engine, LOST_AND_FOUND "/");
	}
	struct inode *parent = S_ISDIR(folder.attributes.mode) ? &folder : &root;
	inode->attributes.mode = S_IFREG | 0600;

	/* A name that an earlier index gave may have the same number. */
	g_autofree char *name = NULL;
	for (uint64_t number = inode->ino; !name || index_get_entry(index, parent->ino, name, &entry) == 0;
	     number = index_new_id(index)) {
		g_free(name);
		name = g_strdup_printf("%" PRIu64 "-%s", number, hint);
		if (!hint[0] || strlen(name) > NAME_MAX ||
		    engine->store->ops->accepts(engine->store, name) < 0)
			*strchr(name, '-') = '\0';
	}
	names_add(index, parent, name, names_cookie_found(inode->ino), inode);
	index_add_inode(index, inode);
	names_put_modified(index, parent);
	queue_inode(engine, inode);

	/* It may be a live mount's. */
	if (!exists)
		stale_mark(engine, ROOT_INO, LOST_AND_FOUND);
	stale_mark(engine, ROOT_INO, "");
	stale_mark(engine, parent->ino, "");
}
