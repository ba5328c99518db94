#include "names.h"

#include "base/clock.h"
#include "base/key.h"
#include "index/namespace.h"
#include "index/pending.h"

static int names_key_at(struct index *index, uint64_t parent, const char *name, bool is_directory,
			char **ret_key)
{
	g_autoptr(GString) key = g_string_new(name);
	if (is_directory)
		g_string_append_c(key, '/');
	struct inode above;
	for (; parent != ROOT_INO && key->len < KEY_BYTES; parent = above.parent) {
		TRY(index_get_inode(index, parent, &above));
		if (!above.names)
			return -ENOENT;
		g_string_prepend(g_string_prepend_c(key, '/'), above.name);
	}
	if (key->len >= KEY_BYTES)
		return -ENAMETOOLONG;
	*ret_key = g_string_free(g_steal_pointer(&key), FALSE);
	return 0;
}

int names_key(struct index *index, const struct inode *inode, char **ret_key)
{
	if (inode->ino == ROOT_INO) {
		*ret_key = g_strdup("");
		return 0;
	}
	if (!inode->names)
		return -ENOENT;
	return names_key_at(index, inode->parent, inode->name, S_ISDIR(inode->attributes.mode), ret_key);
}

int names_key_of(struct index *index, uint64_t ino, char **ret_key)
{
	struct inode inode;
	TRY(index_get_inode(index, ino, &inode));
	return names_key(index, &inode, ret_key);
}

struct key_search {
	struct index *index;
	GPtrArray *keys;
};

static bool names_add_link_key(void *arg, uint64_t parent, const char *name)
{
	struct key_search *search = arg;
	char *key;
	if (names_key_at(search->index, parent, name, false, &key) == 0)
		g_ptr_array_add(search->keys, key);
	return true;
}

int names_keys(struct index *index, const struct inode *inode, GPtrArray **ret_keys)
{
	struct key_search search = {index, g_ptr_array_new_with_free_func(g_free)};
	*ret_keys = search.keys;
	if (!inode->names)
		return 0;
	char *key;
	TRY(names_key(index, inode, &key));
	g_ptr_array_add(search.keys, key);
	return inode->names > 1 ? index_scan_links(index, inode->ino, names_add_link_key, &search) : 0;
}

int names_resolve(struct index *index, const char *key, struct inode *ret)
{
	struct entry entry = {.ino = ROOT_INO, .type = S_IFDIR};
	for (const char *rest = key; *rest;) {
		size_t bytes = strcspn(rest, "/");
		g_autofree char *name = g_strndup(rest, bytes);
		TRY(index_get_entry(index, entry.ino, name, &entry));
		rest += bytes + (rest[bytes] == '/');
	}
	if (!names_type_is_stored(entry.type) || S_ISDIR(entry.type) != key_is_directory(key))
		return -ENOENT;
	return index_get_inode(index, entry.ino, ret);
}

int names_child(struct index *index, uint64_t parent, const char *name, struct entry *ret_entry,
		struct inode *ret)
{
	TRY(index_get_entry(index, parent, name, ret_entry));
	return index_get_inode(index, ret_entry->ino, ret);
}

uint64_t names_parent(struct index *index, uint64_t ino)
{
	struct inode inode;
	return ino != ROOT_INO && index_get_inode(index, ino, &inode) == 0 && inode.names ? inode.parent : 0;
}

bool names_is_within(struct index *index, uint64_t ino, GHashTable *inodes)
{
	while (ino && !g_hash_table_contains(inodes, GSIZE_TO_POINTER(ino)))
		ino = names_parent(index, ino);
	return ino;
}

void names_init_inode(struct inode *inode, uint64_t ino, const struct attributes *attributes)
{
	memset(inode, 0, offsetof(struct inode, text) + 1);
	inode->ino = ino;
	inode->attributes = *attributes;
	inode->certainty = ATTRIBUTES_KNOWN;
	inode->atime_ns = inode->ctime_ns = attributes->mtime_ns;
}

/* `sign` is 1 or -1. */
static void names_count(struct inode *parent, uint32_t type, uint64_t sign)
{
	parent->entries += sign;
	parent->files += sign * S_ISREG(type);
	parent->subdirectories += sign * S_ISDIR(type);
}

void names_add(struct index *index, struct inode *parent, const char *name, uint64_t cookie,
	       struct inode *inode)
{
	struct entry entry = {.ino = inode->ino, .cookie = cookie, .type = inode->attributes.mode & S_IFMT};
	g_strlcpy(entry.name, name, sizeof(entry.name));
	index_put_entry(index, parent->ino, &entry);
	names_count(parent, entry.type, 1);

	inode->names++;
	if (inode->name[0]) {
		index_put_link(index, inode->ino, parent->ino, name);
		return;
	}
	inode->parent = parent->ino;
	g_strlcpy(inode->name, name, sizeof(inode->name));
}

static bool names_take_link(void *arg, uint64_t parent, const char *name)
{
	struct inode *inode = arg;
	inode->parent = parent;
	g_strlcpy(inode->name, name, sizeof(inode->name));
	return false;
}

void names_remove(struct index *index, struct inode *parent, const struct entry *entry, struct inode *inode)
{
	index_delete_entry(index, parent->ino, entry);
	names_count(parent, entry->type, (uint64_t)-1);

	inode->names--;
	if (inode->parent != parent->ino || strcmp(inode->name, entry->name) != 0) {
		index_delete_link(index, inode->ino, parent->ino, entry->name);
		return;
	}
	inode->name[0] = '\0';
	if (inode->names) {
		index_scan_links(index, inode->ino, names_take_link, inode);
		index_delete_link(index, inode->ino, inode->parent, inode->name);
	}
}

void names_put_modified(struct index *index, struct inode *directory)
{
	directory->attributes.mtime_ns = directory->ctime_ns = clock_wall_ns();
	index_put_inode(index, directory);
}

struct paging {
	void *page;
	unsigned left;
};

static bool names_append_entry(void *arg, const struct entry *entry)
{
	struct paging *paging = arg;
	g_array_append_vals(paging->page, entry, 1);
	return --paging->left;
}

int names_next_page(struct index *index, uint64_t directory, GArray *page, unsigned limit)
{
	uint64_t after = page->len ? g_array_index(page, struct entry, page->len - 1).cookie : 0;
	g_array_set_size(page, 0);
	return index_scan_entries(index, directory, after, names_append_entry, &(struct paging){page, limit});
}

static bool names_append_key(void *arg, const char *key)
{
	struct paging *paging = arg;
	g_ptr_array_add(paging->page, g_strdup(key));
	return --paging->left;
}

int names_next_cold_keys(struct index *index, const char *directory_key, GPtrArray *page, unsigned limit)
{
	g_autofree char *after = page->len ? g_strdup(page->pdata[page->len - 1]) : NULL;
	g_ptr_array_set_size(page, 0);
	return index_scan_cold_records(index, directory_key, after, names_append_key,
				       &(struct paging){page, limit});
}

bool names_any_cold_key(struct index *index, const char *directory_key)
{
	g_autoptr(GPtrArray) page = g_ptr_array_new_with_free_func(g_free);
	return names_next_cold_keys(index, directory_key, page, 1) < 0 || page->len;
}
