/* From pages of S3 keys to a directory's entries.
 *
 * Several keys can claim the name `a`: a, a.rclonelink, a/ and a_$folder$, in that order and perhaps on
 * different pages. So a name is held back until the listing has passed the last of those places.
 */
#include "list.h"

#include "alias.h"
#include "keys.h"
#include "links.h"
#include "markers.h"
#include "object.h"
#include "parallel.h"
#include "suspects.h"

#include <string.h>
#include <sys/stat.h>

#define SUSPECT_THREADS 16
/* So many empty objects are asked whether they are directories, unless one of them is. */
#define EMPTY_SAMPLES 4

/* An object that is listed as a file. */
struct file {
	struct s3_item item; /* With no part if there is none. */
	struct object object;
	char *target;
};

struct name {
	GString *part;
	bool directory, marked;
	bool link_displaced; /* A directory has the name of the link's object. */
	struct file plain, link;
};

struct listing {
	struct s3 *s3;
	const GString *key;
	const char *parent; /* As alias.h has it. */
	bool root;
	struct object *marker;
	GPtrArray *held;     /* Names, in the order of their first keys. */
	GHashTable *by_part; /* The same. */
	GString *last_file;  /* NULL before the first. */
	GString *reached;    /* The greatest key so far, without the prefix. */
	unsigned empty_samples;
	bool has_bare_markers;
	/* The page being built. */
	GPtrArray *ready;    /* Names. */
	GPtrArray *suspects; /* Their files. */
	GArray *entries;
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
	g_free((char *)((struct store_entry *)data)->name);
}

static void list_clear_file(struct file *file)
{
	if (file->item.part)
		g_string_free(file->item.part, TRUE);
	g_free(file->target);
}

static void list_free_name(void *data)
{
	struct name *name = data;
	if (!name)
		return;
	g_string_free(name->part, TRUE);
	list_clear_file(&name->plain);
	list_clear_file(&name->link);
	g_free(name);
}

static bool list_is_private(const struct listing *listing, const GString *part)
{
	return listing->root && part->len == strlen(part->str) && strcmp(part->str, ".tierfs") == 0;
}

static bool list_is_ordinary(const struct listing *listing, const GString *part)
{
	return !alias_is_needed(listing->parent, part) && !list_is_private(listing, part);
}

/* Finds or adds the name that is `part` without its last `suffix_bytes`. */
static struct name *list_hold(struct listing *listing, const GString *part, size_t suffix_bytes)
{
	g_autoptr(GString) stem = g_string_new_len(part->str, (gssize)(part->len - suffix_bytes));
	struct name *name = g_hash_table_lookup(listing->by_part, stem);
	if (name)
		return name;
	name = g_new0(struct name, 1);
	name->part = g_steal_pointer(&stem);
	g_ptr_array_add(listing->held, name);
	g_hash_table_insert(listing->by_part, name->part, name);
	return name;
}

/* Whether `part` is an ordinary name and then this suffix. */
static bool list_has_suffix(const struct listing *listing, const GString *part, const char *suffix)
{
	if (strlen(part->str) != part->len || !g_str_has_suffix(part->str, suffix))
		return false;
	g_autoptr(GString) stem = g_string_new_len(part->str, (gssize)(part->len - strlen(suffix)));
	return list_is_ordinary(listing, stem);
}

static struct name *list_hold_directory(struct listing *listing, const GString *part, size_t suffix_bytes)
{
	struct name *name = list_hold(listing, part, suffix_bytes);
	name->directory = true;
	if (list_has_suffix(listing, name->part, S3_LINK_SUFFIX))
		list_hold(listing, name->part, strlen(S3_LINK_SUFFIX))->link_displaced = true;
	return name;
}

static void list_absorb_object(struct listing *listing, const struct s3_item *item)
{
	if (!item->size_bytes && list_has_suffix(listing, item->part, S3_FOLDER_SUFFIX)) {
		list_hold_directory(listing, item->part, strlen(S3_FOLDER_SUFFIX))->marked = true;
		return;
	}
	bool link = s3_link_is_likely(item->part, item->size_bytes) &&
		    list_has_suffix(listing, item->part, S3_LINK_SUFFIX);
	struct name *name = list_hold(listing, item->part, link ? strlen(S3_LINK_SUFFIX) : 0);
	struct file *file = link ? &name->link : &name->plain;
	file->item = *item;
	file->item.part = list_join(item->part, "", 0);
	s3_guess(listing->s3, false, item->mtime_ns, &file->object);
	file->object.size_bytes = item->size_bytes;
	g_strlcpy(file->object.version, item->version, VERSION_BYTES);
	if (link)
		s3_links_note_seen(listing->s3);
}

static int list_absorb(struct listing *listing, struct s3_page *page, struct error *err)
{
	for (unsigned i = 0; i < page->items->len; i++) {
		const struct s3_item *item = page->items->pdata[i];
		g_autoptr(GString) place = list_join(item->part, "/", item->directory);
		if (list_compare(place, listing->reached) > 0)
			g_string_append_len(g_string_truncate(listing->reached, 0), place->str,
					    (gssize)place->len);
		if (item->directory) {
			list_hold_directory(listing, item->part, 0);
		} else if (s3_marker_is_inside(item)) {
			if (!*listing->marker->version)
				listing->marker->attributes.mtime_ns = item->mtime_ns;
			g_strlcpy(listing->marker->version, "dir", VERSION_BYTES);
		} else if (listing->last_file && list_compare(place, listing->last_file) <= 0) {
			return s3_fail(&listing->s3->client, listing->key, err, -EIO,
				       "the server lists keys out of order; use a general purpose bucket");
		} else {
			if (listing->last_file)
				g_string_free(listing->last_file, TRUE);
			listing->last_file = g_steal_pointer(&place);
			list_absorb_object(listing, item);
		}
	}
	return 0;
}

static void list_release(struct listing *listing, bool all)
{
	g_autoptr(GPtrArray) names = listing->held;
	listing->held = g_ptr_array_new_with_free_func(list_free_name);
	for (unsigned i = 0; i < names->len; i++) {
		struct name *name = g_steal_pointer(&names->pdata[i]);
		g_autoptr(GString) last = list_join(name->part, S3_FOLDER_SUFFIX, strlen(S3_FOLDER_SUFFIX));
		bool passed = all || list_compare(last, listing->reached) <= 0;
		g_ptr_array_add(passed ? listing->ready : listing->held, name);
		if (passed)
			g_hash_table_remove(listing->by_part, name->part);
	}
}

/* Empty files are common, so asking each is out of the question. They tend to have an extension. */
static bool list_may_be_bare_marker(struct listing *listing, const struct name *name)
{
	if (name->plain.item.size_bytes || !name->plain.object.guessed ||
	    !list_is_ordinary(listing, name->part))
		return false;
	if (name->directory || listing->has_bare_markers)
		return true;
	g_autoptr(GString) key = list_join(listing->key, name->part->str, name->part->len);
	return (!strchr(name->part->str, '.') && *name->part->str != '_' &&
		listing->empty_samples++ < EMPTY_SAMPLES) ||
	       s3_suspects_include(listing->s3, key);
}

static int list_examine_one(void *arg, size_t nth, struct error *err)
{
	struct listing *listing = arg;
	struct file *file = listing->suspects->pdata[nth];
	g_autoptr(GString) key = list_join(listing->key, file->item.part->str, file->item.part->len);
	return s3_suspects_examine(listing->s3, key, &file->item, &file->object, &file->target, err);
}

static int list_examine(struct listing *listing, struct error *err)
{
	g_ptr_array_set_size(listing->suspects, 0);
	for (unsigned i = 0; i < listing->ready->len; i++) {
		struct name *name = listing->ready->pdata[i];
		if (!name->plain.item.part && !name->directory && name->link.object.guessed)
			g_ptr_array_add(listing->suspects, &name->link);
		if ((name->plain.item.size_bytes == S3_SYMLINK_BYTES && name->plain.object.guessed) ||
		    list_may_be_bare_marker(listing, name))
			g_ptr_array_add(listing->suspects, &name->plain);
	}
	TRY(s3_parallel_for(listing->suspects->len, SUSPECT_THREADS, list_examine_one, listing, err));
	for (unsigned i = 0; i < listing->suspects->len && !listing->has_bare_markers; i++) {
		if (S_ISDIR(((struct file *)listing->suspects->pdata[i])->object.attributes.mode)) {
			listing->has_bare_markers = true;
			return list_examine(listing, err);
		}
	}
	return 0;
}

static void list_add_file(struct listing *listing, const GString *part, const struct file *file,
			  bool displaced)
{
	struct store_entry entry = {displaced || !list_is_ordinary(listing, part)
					    ? alias_make(listing->parent, part, false)
					    : g_strdup(part->str),
				    file->target, file->object};
	g_array_append_val(listing->entries, entry);
}

static void list_add_name(struct listing *listing, const struct name *name)
{
	const GString *part = name->part;
	bool bare = S_ISDIR(name->plain.object.attributes.mode);
	if ((name->directory || bare) && !list_is_private(listing, part)) {
		struct store_entry entry = {alias_is_needed(listing->parent, part)
						    ? alias_make(listing->parent, part, true)
						    : g_strdup(part->str),
					    .object = name->plain.object};
		/* What is below it may begin with a marker that outranks this one. */
		if (name->directory)
			s3_guess(listing->s3, true, listing->s3->opened_ns, &entry.object);
		if (name->marked || bare)
			g_strlcpy(entry.object.version, "dir", VERSION_BYTES);
		g_array_append_val(listing->entries, entry);
	}
	if (name->plain.item.part && !bare)
		list_add_file(listing, part, &name->plain, name->directory);
	if (name->link.item.part)
		list_add_file(listing, name->link.target ? part : name->link.item.part, &name->link,
			      name->link_displaced && !name->link.target);
}

static void list_end(struct listing *listing)
{
	g_hash_table_unref(listing->by_part);
	g_ptr_array_unref(listing->held);
	if (listing->last_file)
		g_string_free(listing->last_file, TRUE);
	g_string_free(listing->reached, TRUE);
	g_ptr_array_unref(listing->ready);
	g_ptr_array_unref(listing->suspects);
	g_array_unref(listing->entries);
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
		.held = g_ptr_array_new_with_free_func(list_free_name),
		.by_part = g_hash_table_new((GHashFunc)g_string_hash, (GEqualFunc)g_string_equal),
		.reached = g_string_new(NULL),
		.ready = g_ptr_array_new_with_free_func(list_free_name),
		.suspects = g_ptr_array_new(),
		.entries = g_array_new(FALSE, FALSE, sizeof(struct store_entry)),
	};
	g_array_set_clear_func(listing.entries, list_clear_entry);

	AUTO(s3_page_clear) struct s3_page page = {0};
	do {
		TRY(s3_page_next(s3, key, 0, &page, err));
		TRY(list_absorb(&listing, &page, err));
		list_release(&listing, !page.token);
		TRY(list_examine(&listing, err));
		for (unsigned i = 0; i < listing.ready->len; i++)
			list_add_name(&listing, listing.ready->pdata[i]);
		if (listing.entries->len)
			TRY(give(arg, &g_array_index(listing.entries, struct store_entry, 0),
				 listing.entries->len));
		g_array_set_size(listing.entries, 0);
		g_ptr_array_set_size(listing.ready, 0);
	} while (page.token);
	return 0;
}
