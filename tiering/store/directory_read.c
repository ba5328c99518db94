#include "directory_read.h"

#include "directory_attributes.h"
#include "directory_filesystem.h"
#include "directory_lineage.h"
#include "directory_stage.h"
#include "directory_version.h"
#include "directory_write_id.h"
#include "store/transfer.h"

#include <string.h>
#include <xxhash.h>

#define PAGE_ENTRIES 256
/* Names are looked at in inode order, this many at a time, which spares a hard disk most of its seeks. */
#define BATCH_ENTRIES 16384

struct found {
	ino_t inode;
	const char *name;
};

struct listing {
	struct directory *directory;
	const char *key;
	DIR *dir;
	struct stat before;
	GHashTable *hashes; /* Of the names so far. */
	GStringChunk *strings;
	GArray *batch;
	struct store_entry *entries;
	store_page_fn *page;
	void *arg;
};

int directory_open_version(struct directory *directory, const char *key, const char *version,
			   struct stat *ret, struct error *err)
{
	/* O_NONBLOCK, in case the name has become a FIFO. */
	AUTO_CLOSE int fd = directory_open_key(directory, key, strlen(key), O_RDONLY | O_NONBLOCK | O_NOCTTY);
	if (fd == -ENOENT || fd == -ENXIO)
		return directory_stale(directory, key, err);
	if (fd < 0 || fstat(fd, ret) < 0)
		return directory_fail(directory, fd < 0 ? fd : -errno, "open", key, err);
	if (!S_ISREG(ret->st_mode))
		return directory_stale(directory, key, err);
	TRY(directory_still(directory, fd, key, version, err));
	return scope_take_fd(&fd);
}

int directory_still(struct directory *directory, int fd, const char *key, const char *version,
		    struct error *err)
{
	struct object now;
	int r = directory_look(directory, fd, "", &now);
	if (r < 0)
		return directory_fail(directory, r, "examine", key, err);
	return store_matches(&directory->store, version, now.version) ? 0
								      : directory_stale(directory, key, err);
}

int directory_read(struct store *store, const char *key, const char *version, uint64_t offset_bytes,
		   void *buf, size_t bytes, struct object *ret, struct error *err)
{
	struct directory *directory = directory_of(store);
	TRY(directory_begin(directory, key, err));
	struct stat st = {0};
	AUTO_CLOSE int fd = directory_open_version(directory, key, version, &st, err);
	TRY(fd);
	filesystem_await_tick(&st);
	int r = transfer_read(fd, buf, bytes, offset_bytes);
	/* These bytes are about to be cached on flash or by the mount; a second copy would only push others
	 * out. */
	if (bytes && (uint64_t)st.st_size >= CHUNK_BYTES)
		posix_fadvise(fd, (off_t)offset_bytes, (off_t)bytes, POSIX_FADV_DONTNEED);
	if (r == 0 && ret)
		r = directory_describe(directory, fd, "", ret);
	TRY(directory_still(directory, fd, key, version, err));
	return r < 0 ? directory_fail(directory, r == -ENODATA ? -EIO : r, "read", key, err) : 0;
}

int directory_read_any(struct store *store, const char *key, void *buf, size_t bytes, struct object *ret,
		       struct error *err)
{
	TRY(directory_stat(store, key, ret, NULL, err));
	return directory_read(store, key, ret->version, 0, buf, MIN(bytes, ret->size_bytes), NULL, err);
}

/* Like directory_describe(), with a symlink's target. -ENOENT for what is not listed. */
static int entry_look(struct directory *directory, int fd, const char *name, struct object *ret,
		      char target[PATH_MAX])
{
	for (int tries = 0; tries < 8; tries++) {
		TRY(directory_describe(directory, fd, name, ret));
		*target = '\0';
		if (!S_ISLNK(ret->attributes.mode))
			return *ret->version ? 0 : -ENOENT;
		ssize_t length = AS_OWNER(fd, readlinkat(fd, name, target, PATH_MAX - 1));
		if (length < 0 && errno != EINVAL)
			return -errno;
		struct object after;
		TRY(directory_look(directory, fd, name, &after));
		if (length >= 0 && g_str_equal(after.version, ret->version)) {
			target[length] = '\0';
			return 0;
		}
	}
	return -EAGAIN;
}

/* A name that is replaced during a listing can come up twice. */
static bool listing_repeats(struct listing *listing, const char *name)
{
	if (g_hash_table_add(listing->hashes, GSIZE_TO_POINTER(XXH3_64bits(name, strlen(name)))))
		return false;
	/* In a directory that has not changed, these are two names with one hash. */
	struct stat now;
	return fstat(dirfd(listing->dir), &now) < 0 ||
	       memcmp(&now.st_ctim, &listing->before.st_ctim, sizeof(now.st_ctim)) != 0;
}

static bool listing_hides(const struct listing *listing, const char *name)
{
	return *name == '.' && (g_str_equal(name, ".") || g_str_equal(name, "..") || stage_is_name(name) ||
				filesystem_hides(listing->directory, name) ||
				(!*listing->key && g_str_equal(name, ".tierfs")));
}

static int found_compare(const void *a, const void *b)
{
	const struct found *left = a, *right = b;
	return (left->inode > right->inode) - (left->inode < right->inode);
}

static int listing_next_batch(struct listing *listing)
{
	g_array_set_size(listing->batch, 0);
	g_string_chunk_clear(listing->strings);
	while (listing->batch->len < BATCH_ENTRIES) {
		errno = 0;
		const struct dirent *entry = readdir(listing->dir);
		if (!entry && errno)
			return -errno;
		if (!entry)
			break;
		if (listing_hides(listing, entry->d_name) || listing_repeats(listing, entry->d_name))
			continue;
		struct found found = {entry->d_ino, g_string_chunk_insert(listing->strings, entry->d_name)};
		g_array_append_val(listing->batch, found);
	}
	g_array_sort(listing->batch, found_compare);
	return 0;
}

static int listing_give_page(struct listing *listing, guint first, struct error *err)
{
	if (listing->directory->store.stopping)
		return error_set(err, -ECANCELED, "the cold tier is being closed");
	size_t count = 0;
	for (guint i = first; i < MIN(first + PAGE_ENTRIES, listing->batch->len); i++) {
		struct store_entry *entry = &listing->entries[count];
		char target[PATH_MAX];
		entry->name = g_array_index(listing->batch, struct found, i).name;
		int r = entry_look(listing->directory, dirfd(listing->dir), entry->name, &entry->object,
				   target);
		if (r == -ENOENT)
			continue;
		if (r < 0) {
			g_autofree char *key = g_strconcat(listing->key, entry->name, NULL);
			return directory_fail(listing->directory, r, "examine", key, err);
		}
		entry->target = S_ISLNK(entry->object.attributes.mode)
					? g_string_chunk_insert(listing->strings, target)
					: NULL;
		count++;
	}
	return count ? listing->page(listing->arg, listing->entries, count) : 0;
}

int directory_list(struct store *store, const char *key, store_page_fn *page, void *arg,
		   struct object *ret_marker, struct error *err)
{
	struct directory *directory = directory_of(store);
	TRY(directory_begin(directory, key, err));
	AUTO_CLOSE int fd = directory_open_key(directory, key, strlen(key), O_RDONLY | O_DIRECTORY);
	if (ret_marker)
		*ret_marker = (struct object){.attributes.mode = S_IFDIR, .guessed = true};
	int r = fd >= 0 && ret_marker ? directory_describe(directory, fd, "", ret_marker) : fd;
	if (r < 0)
		return r == -ENOENT ? 0 : directory_fail(directory, r, "list", key, err);
	struct stat before;
	g_autoptr(DIR) dir = fstat(fd, &before) < 0 ? NULL : fdopendir(fd);
	if (!dir)
		return directory_fail(directory, -errno, "list", key, err);
	scope_take_fd(&fd);

	g_autoptr(GHashTable) hashes = g_hash_table_new(NULL, NULL);
	g_autoptr(GStringChunk) strings = g_string_chunk_new(4096);
	g_autoptr(GArray) batch = g_array_new(FALSE, FALSE, sizeof(struct found));
	g_autofree struct store_entry *entries = g_new(struct store_entry, PAGE_ENTRIES);
	struct listing listing = {directory, key, dir, before, hashes, strings, batch, entries, page, arg};
	do {
		r = listing_next_batch(&listing);
		if (r < 0)
			return directory_fail(directory, r, "list", key, err);
		for (guint first = 0; first < batch->len; first += PAGE_ENTRIES)
			TRY(listing_give_page(&listing, first, err));
	} while (batch->len == BATCH_ENTRIES);
	return 0;
}

static void stat_read_notes(struct directory *directory, const char *key, const struct object *object,
			    struct store_details *ret)
{
	struct stat st;
	AUTO_CLOSE int fd = directory_open_version(directory, key, object->version, &st, NULL);
	if (fd < 0)
		return;
	directory_write_id_read(fd, key, object, ret->write_id);
	directory_lineage_read(directory, fd, ret);
}

int directory_stat(struct store *store, const char *key, struct object *ret,
		   struct store_details *ret_details, struct error *err)
{
	struct directory *directory = directory_of(store);
	TRY(directory_begin(directory, key, err));
	AUTO(place_close) struct place place = {.parent_fd = -1};
	char target[PATH_MAX];
	int r = filesystem_has_other_case(directory, key) ? -ENOENT
							  : place_open(directory, key, O_PATH, &place);
	if (r == 0)
		r = entry_look(directory, place.parent_fd, place.name, ret, target);
	if (r == -ENOENT || (r == 0 && S_ISDIR(ret->attributes.mode) != key_is_directory(key)))
		return error_set(err, -ENOENT, "%s/%s does not exist", store->name, key);
	if (r < 0)
		return directory_fail(directory, r, "examine", key, err);
	if (ret_details) {
		g_strlcpy(ret_details->target, target, sizeof(ret_details->target));
		*ret_details->write_id = *ret_details->lineage[0] = '\0';
		if (S_ISREG(ret->attributes.mode))
			stat_read_notes(directory, key, ret, ret_details);
	}
	return 0;
}
