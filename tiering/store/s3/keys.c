#include "keys.h"

#include "alias.h"
#include "page.h"

#include <string.h>

#define LONG_PARTS_MAX 4096

/* Steps through a store key. */
struct walk {
	const char *rest;
	GString *parent;
	char *name;
	bool directory;
	enum alias_kind kind;
	GString *part;
	size_t part_bytes;
};

static struct walk walk_begin(const struct s3 *s3, const char *key)
{
	return (struct walk){
		.rest = key, .parent = g_string_new(s3->client.settings.prefix), .part = g_string_new(NULL)};
}

static bool walk_next(struct walk *walk)
{
	if (!*walk->rest)
		return false;
	if (walk->name)
		g_string_append_c(g_string_append(walk->parent, walk->name), '/');
	g_free(walk->name);
	const char *end = strchrnul(walk->rest, '/');
	walk->name = g_strndup(walk->rest, end - walk->rest);
	walk->directory = *end;
	walk->rest = end + walk->directory;
	walk->kind =
		alias_read(walk->parent->str, walk->name, walk->directory, walk->part, &walk->part_bytes);
	return true;
}

static void walk_end(struct walk *walk)
{
	g_string_free(walk->parent, TRUE);
	g_string_free(walk->part, TRUE);
	g_free(walk->name);
}

static bool keys_recall(struct s3 *s3, struct walk *walk)
{
	LOCKED(&s3->lock);
	GBytes *known = g_hash_table_lookup(s3->long_parts, walk->name);
	if (known)
		g_string_append_len(g_string_truncate(walk->part, 0), g_bytes_get_data(known, NULL),
				    (gssize)g_bytes_get_size(known));
	return known;
}

static void keys_remember(struct s3 *s3, const char *name, const GString *part)
{
	LOCKED(&s3->lock);
	if (g_hash_table_size(s3->long_parts) >= LONG_PARTS_MAX)
		g_hash_table_remove_all(s3->long_parts);
	g_hash_table_insert(s3->long_parts, g_strdup(name), g_bytes_new(part->str, part->len));
}

/* Completes walk->part by listing the keys in `directory` that start as it does. */
static int keys_find_long(struct s3 *s3, const GString *directory, struct walk *walk, struct error *err)
{
	if (keys_recall(s3, walk))
		return 0;
	g_autoptr(GString) prefix = g_string_new_len(directory->str, (gssize)directory->len);
	g_string_append(prefix, walk->part->str);
	AUTO(s3_page_clear) struct s3_page page = {0};
	do {
		TRY(s3_page_next(s3, prefix, 0, &page, err));
		for (unsigned i = 0; i < page.items->len; i++) {
			struct s3_item *item = page.items->pdata[i];
			g_string_prepend(item->part, walk->part->str);
			g_autofree char *name = alias_make(walk->parent->str, item->part, item->directory);
			if (strcmp(name, walk->name) == 0) {
				keys_remember(s3, name, item->part);
				g_string_append_len(g_string_truncate(walk->part, 0), item->part->str,
						    (gssize)item->part->len);
				return 0;
			}
		}
	} while (page.token);
	return s3_fail(&s3->client, directory, err, -ENOENT, "no key here has the alias %s", walk->name);
}

/* SeaweedFS reads a backslash as a slash, so such a name would stand for another key, even outside the
 * prefix. */
static bool keys_would_be_rewritten(const struct s3 *s3, const char *key)
{
	return s3->client.is_seaweedfs && strchr(key, '\\');
}

int s3_resolve(struct s3 *s3, const char *key, GString **ret, struct error *err)
{
	if (strchr(key, '\\') && !s3->client.bucket_seen)
		TRY(s3_check(&s3->store, err)); /* Its reply says which server this is. */
	if (keys_would_be_rewritten(s3, key))
		return s3_fail(&s3->client, NULL, err, -ENOENT,
			       "SeaweedFS cannot hold the backslash in %s; rename it", key);
	g_autoptr(GString) whole = g_string_new(s3->client.settings.prefix);
	AUTO(walk_end) struct walk walk = walk_begin(s3, key);
	while (walk_next(&walk)) {
		if (walk.kind == ALIAS_INVALID)
			return s3_fail(&s3->client, whole, err, -ENOENT, "no key has the alias %s",
				       walk.name);
		if (walk.kind == ALIAS_LONG)
			TRY(keys_find_long(s3, whole, &walk, err));
		g_string_append_len(whole, walk.part->str, (gssize)walk.part->len);
		if (walk.directory)
			g_string_append_c(whole, '/');
	}
	/* An empty key would address the bucket itself. */
	if (whole->len > S3_KEY_BYTES_MAX || (*key && !whole->len))
		return s3_fail(&s3->client, NULL, err, -ENOENT, "%s cannot be an S3 key", key);
	*ret = g_steal_pointer(&whole);
	return 0;
}

int s3_accepts(struct store *store, const char *key)
{
	struct s3 *s3 = s3_of(store);
	if (!g_utf8_validate(key, -1, NULL) || strcmp(key, ".tierfs") == 0 ||
	    keys_would_be_rewritten(s3, key))
		return -EINVAL;
	if (g_str_has_suffix(key, S3_FOLDER_SUFFIX)) /* While it was empty, it would be a directory. */
		return -EINVAL;
	size_t bytes = strlen(s3->client.settings.prefix);
	AUTO(walk_end) struct walk walk = walk_begin(s3, key);
	while (walk_next(&walk)) {
		/* A long alias cannot be made anew: once its key is gone, nothing says what that was. */
		if (walk.kind == ALIAS_INVALID || (walk.kind == ALIAS_LONG && !*walk.rest))
			return -EINVAL;
		bytes += walk.part_bytes + walk.directory;
	}
	return bytes > S3_KEY_BYTES_MAX ? -ENAMETOOLONG : 0;
}
