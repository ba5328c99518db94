/* From pages of S3 keys to a directory's entries.
 *
 * The file `a` yields its name to the directory `a/`, which sorts later and may be on a later page. So a file
 * is held back until the listing has passed that place.
 */
#include "list.h"

#include "alias.h"
#include "keys.h"
#include "object.h"
#include "page.h"
#include "parallel.h"

#include <string.h>
#include <sys/stat.h>

#define SYMLINK_THREADS 16

struct listing {
	struct s3 *s3;
	const GString *key;
	const char *parent; /* As alias.h has it. */
	bool root;
	struct object *marker;
	GHashTable *directories; /* The names given so far. */
	GPtrArray *held;         /* Files, as items. */
	GString *last_file;      /* NULL before the first. */
	GString *reached;        /* The greatest key so far, without the prefix. */
	/* The page being built. */
	GArray *entries;
	GArray *suspects;
};

/* A file that has the size of a symlink. */
struct suspect {
	unsigned entry;
	GString *key;
};

static int list_compare(const GString *a, const GString *b)
{
	int order = memcmp(a->str, b->str, MIN(a->len, b->len));
	return order ? order : (a->len > b->len) - (a->len < b->len);
}

static GString *list_join(const GString *start, const char *end, size_t end_bytes)
{
	return g_string_append_len(g_string_new_len(start->str, (gssize)start->len), end, (gssize)end_bytes);
}

static void list_clear_entry(void *data)
{
	struct store_entry *entry = data;
	g_free((char *)entry->name);
	g_free((char *)entry->target);
}

static void list_clear_suspect(void *data)
{
	g_string_free(((struct suspect *)data)->key, TRUE);
}

static bool list_is_private(const struct listing *listing, const GString *part)
{
	return listing->root && part->len == strlen(part->str) && strcmp(part->str, ".tierfs") == 0;
}

static void list_add_directory(struct listing *listing, const GString *part)
{
	g_autofree char *name = alias_is_needed(listing->parent, part)
					? alias_make(listing->parent, part, true)
					: g_strdup(part->str);
	if (list_is_private(listing, part) || !g_hash_table_add(listing->directories, g_strdup(name)))
		return;
	struct store_entry entry = {.name = g_steal_pointer(&name)};
	s3_guess(listing->s3, true, listing->s3->opened_ns, &entry.object);
	g_array_append_val(listing->entries, entry);
}

static void list_add_file(struct listing *listing, const struct s3_item *item)
{
	const GString *part = item->part;
	bool aliased = alias_is_needed(listing->parent, part) || list_is_private(listing, part) ||
		       g_hash_table_contains(listing->directories, part->str);
	struct store_entry entry = {.name = aliased ? alias_make(listing->parent, part, false)
						    : g_strdup(part->str)};
	s3_guess(listing->s3, false, item->mtime_ns, &entry.object);
	entry.object.size_bytes = item->size_bytes;
	g_strlcpy(entry.object.version, item->version, VERSION_BYTES);
	if (item->size_bytes == S3_SYMLINK_BYTES) {
		struct suspect suspect = {listing->entries->len,
					  list_join(listing->key, part->str, part->len)};
		g_array_append_val(listing->suspects, suspect);
	}
	g_array_append_val(listing->entries, entry);
}

static int list_examine(void *arg, size_t nth, struct error *err)
{
	struct listing *listing = arg;
	const struct suspect *suspect = &g_array_index(listing->suspects, struct suspect, nth);
	struct store_entry *entry = &g_array_index(listing->entries, struct store_entry, suspect->entry);
	struct object object;
	struct store_details details;
	int r = s3_read_symlink(listing->s3, suspect->key, &object, &details, err);
	/* It stays a file, and whoever reads it hears why that fails. */
	if (r == -ENOENT || r == -ENODATA || r == -EACCES)
		return 0;
	if (r == 0)
		entry->object = object;
	if (r == 0 && S_ISLNK(object.attributes.mode))
		entry->target = g_strdup(details.target);
	return r;
}

/* Gives the page's directories their entries, and moves its files to `held`. */
static int list_absorb(struct listing *listing, struct s3_page *page, struct error *err)
{
	for (unsigned i = 0; i < page->items->len; i++) {
		const struct s3_item *item = page->items->pdata[i];
		g_autoptr(GString) place = list_join(item->part, "/", item->directory);
		if (list_compare(place, listing->reached) > 0)
			g_string_append_len(g_string_truncate(listing->reached, 0), place->str,
					    (gssize)place->len);
		if (item->directory) {
			list_add_directory(listing, item->part);
			continue;
		}
		if (!item->part->len && !item->size_bytes) {
			g_strlcpy(listing->marker->version, "dir", VERSION_BYTES);
			listing->marker->attributes.mtime_ns = item->mtime_ns;
			continue;
		}
		if (listing->last_file && list_compare(place, listing->last_file) <= 0)
			return s3_fail(&listing->s3->client, listing->key, err, -EIO,
				       "the server lists keys out of order; use a general purpose bucket");
		if (listing->last_file)
			g_string_free(listing->last_file, TRUE);
		listing->last_file = g_steal_pointer(&place);

		struct s3_item *file = g_memdup2(item, sizeof(*item));
		file->part = list_join(item->part, "", 0);
		g_ptr_array_add(listing->held, file);
	}
	return 0;
}

static void list_release(struct listing *listing, bool all)
{
	g_autoptr(GPtrArray) files = listing->held;
	listing->held = g_ptr_array_new_with_free_func(s3_item_free);
	for (unsigned i = 0; i < files->len; i++) {
		const struct s3_item *file = files->pdata[i];
		g_autoptr(GString) rival = list_join(file->part, "/", 1);
		if (all || list_compare(rival, listing->reached) <= 0)
			list_add_file(listing, file);
		else
			g_ptr_array_add(listing->held, g_steal_pointer(&files->pdata[i]));
	}
}

static void list_end(struct listing *listing)
{
	g_hash_table_unref(listing->directories);
	g_ptr_array_unref(listing->held);
	if (listing->last_file)
		g_string_free(listing->last_file, TRUE);
	g_string_free(listing->reached, TRUE);
	g_array_unref(listing->entries);
	g_array_unref(listing->suspects);
}

int s3_list(struct store *store, const char *directory_key, store_page_fn *give, void *arg,
	    struct object *ret_marker, struct error *err)
{
	struct s3 *s3 = s3_of(store);
	struct object unwanted, *marker = ret_marker ?: &unwanted;
	s3_guess(s3, true, s3->opened_ns, marker);
	g_autoptr(GString) key = NULL;
	int r = s3_resolve(s3, directory_key, &key, err);
	if (r < 0)
		return r == -ENOENT ? 0 : r;

	g_autofree char *parent = g_strconcat(s3->client.settings.prefix, directory_key, NULL);
	AUTO(list_end)
	struct listing listing = {
		.s3 = s3,
		.key = key,
		.parent = parent,
		.root = !*directory_key,
		.marker = marker,
		.directories = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.held = g_ptr_array_new_with_free_func(s3_item_free),
		.reached = g_string_new(NULL),
		.entries = g_array_new(FALSE, FALSE, sizeof(struct store_entry)),
		.suspects = g_array_new(FALSE, FALSE, sizeof(struct suspect)),
	};
	g_array_set_clear_func(listing.entries, list_clear_entry);
	g_array_set_clear_func(listing.suspects, list_clear_suspect);

	AUTO(s3_page_clear) struct s3_page page = {0};
	do {
		TRY(s3_page_next(s3, key, 0, &page, err));
		TRY(list_absorb(&listing, &page, err));
		list_release(&listing, !page.token);
		TRY(s3_parallel_for(listing.suspects->len, SYMLINK_THREADS, list_examine, &listing, err));
		if (listing.entries->len)
			TRY(give(arg, &g_array_index(listing.entries, struct store_entry, 0),
				 listing.entries->len));
		g_array_set_size(listing.entries, 0);
		g_array_set_size(listing.suspects, 0);
	} while (page.token);
	return 0;
}
