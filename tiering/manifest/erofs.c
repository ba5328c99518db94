/* The metadata has four areas, each a whole number of blocks:
 *
 *   superblock   With the root's inode after it
 *   inodes       One for each entry, by its number
 *   inlines      The inodes that something follows: ACLs, a symlink's target, or an empty directory's two
 *                names. Directories point to these, and not to their twins in the area before
 *   directories  The blocks of the other directories
 *
 * The manifest is walked twice by the same code: once to measure the areas, and once to write them.
 */
#include "manifest/erofs.h"

#include "store/transfer.h"

#include <assert.h>
#include <sys/stat.h>

#define MAGIC 0xE0F5E1E2
#define SUPERBLOCK_AT 1024
#define ROOT_AT (SUPERBLOCK_AT + sizeof(struct disk_superblock))
#define BLOCK_BITS 12
/* An inode's number, or nid, is its offset in these. */
#define NID_BYTES 32
#define FORMAT_EXTENDED 1
#define FORMAT_INLINE (2 << 1)
#define XATTRS_HEAD_BYTES 12
#define XATTR_INDEX_ACCESS_ACL 2
#define XATTR_INDEX_DEFAULT_ACL 3
#define BUFFER_BYTES (256 << 10)

enum disk_type {
	TYPE_FILE = 1,
	TYPE_DIRECTORY = 2,
	TYPE_SYMLINK = 7,
};

struct disk_superblock {
	uint32_t magic, checksum, compatible_features;
	uint8_t block_bits, extension_slots;
	uint16_t root_nid;
	uint64_t inodes, built_s;
	uint32_t built_ns, blocks, metadata_block, xattr_block;
	uint8_t uuid[16], unused[64];
};

struct disk_inode {
	uint16_t format, xattr_count, mode, unused;
	uint64_t size_bytes;
	uint32_t block, short_ino, uid, gid;
	uint64_t mtime_s;
	uint32_t mtime_ns, links;
	uint8_t reserved[16];
};

struct disk_xattr {
	uint8_t name_bytes, index;
	uint16_t value_bytes;
};

/* An inode with its extended attributes. */
struct node {
	struct disk_inode inode;
	char xattrs[XATTRS_HEAD_BYTES + ACL_KINDS * (sizeof(struct disk_xattr) + ACL_XATTR_BYTES_MAX)];
	size_t bytes; /* Of both. */
};

struct __attribute__((packed)) disk_name {
	uint64_t nid;
	uint16_t name_at;
	uint8_t type, unused;
};

static_assert(sizeof(struct disk_superblock) == 128 && sizeof(struct disk_inode) == 64 &&
		      sizeof(struct disk_name) == 12,
	      "these are as on disk");

struct area {
	uint64_t at_bytes; /* Where the next byte goes. */
	GString *pending;  /* What lies just before that, and is not written yet. */
};

/* A block of a directory, while it is being filled. */
struct listing {
	struct disk_name entries[EROFS_BLOCK_BYTES / sizeof(struct disk_name)];
	char names[EROFS_BLOCK_BYTES];
	size_t count, names_bytes;
};

struct image {
	const struct erofs_writing *writing;
	bool measuring;
	int failure; /* The first. */
	struct area inodes, inlines, directories;
	uint64_t data_at_bytes;
	bool has_acls;

	/* The directory whose entries are being added. */
	struct manifest_entry directory;
	uint64_t directory_number, directory_nid, parent_nid, directory_at_bytes;
	unsigned dots; /* How many of "." and ".." it has. */
	struct listing listing;
};

static uint64_t inode_at_bytes(uint64_t number)
{
	return EROFS_BLOCK_BYTES + number * sizeof(struct disk_inode);
}

static void image_write(struct image *image, const void *data, size_t bytes, uint64_t at_bytes)
{
	if (!image->measuring && !image->failure)
		image->failure = transfer_write(image->writing->fd, data, bytes, at_bytes);
}

static void area_flush(struct image *image, struct area *area)
{
	image_write(image, area->pending->str, area->pending->len, area->at_bytes - area->pending->len);
	g_string_truncate(area->pending, 0);
}

static void area_add(struct image *image, struct area *area, const void *data, size_t bytes)
{
	g_string_append_len(area->pending, data, (gssize)bytes);
	area->at_bytes += bytes;
	if (area->pending->len >= BUFFER_BYTES)
		area_flush(image, area);
}

static void area_align(struct image *image, struct area *area, size_t unit_bytes)
{
	static const char zeros[EROFS_BLOCK_BYTES];
	area_add(image, area, zeros, (unit_bytes - area->at_bytes % unit_bytes) % unit_bytes);
}

static void node_add_acls(struct node *node, const struct attributes *attributes)
{
	size_t at = XATTRS_HEAD_BYTES;
	for (int kind = 0; kind < ACL_KINDS; kind++) {
		size_t bytes = acl_to_xattr(attributes, kind, node->xattrs + at + sizeof(struct disk_xattr));
		struct disk_xattr xattr = {
			0, kind == ACL_KIND_ACCESS ? XATTR_INDEX_ACCESS_ACL : XATTR_INDEX_DEFAULT_ACL,
			GUINT16_TO_LE((uint16_t)bytes)};
		memcpy(node->xattrs + at, &xattr, sizeof(xattr));
		at += bytes ? sizeof(xattr) + bytes : 0;
	}
	node->inode.xattr_count =
		GUINT16_TO_LE((uint16_t)((at - XATTRS_HEAD_BYTES) / sizeof(struct disk_xattr) + 1));
	node->bytes += at;
}

static struct node node_of(const struct attributes *attributes, uint64_t number, uint64_t size_bytes,
			   uint64_t data_at_bytes)
{
	const int64_t second_ns = 1000000000;
	int64_t rest_ns = attributes->mtime_ns % second_ns;
	struct node node = {
		.inode = {.format = GUINT16_TO_LE(FORMAT_EXTENDED),
			  .mode = GUINT16_TO_LE((uint16_t)attributes->mode),
			  .size_bytes = GUINT64_TO_LE(size_bytes),
			  .block = GUINT32_TO_LE((uint32_t)(data_at_bytes / EROFS_BLOCK_BYTES)),
			  .short_ino = GUINT32_TO_LE((uint32_t)number + 1),
			  .uid = GUINT32_TO_LE(attributes->uid),
			  .gid = GUINT32_TO_LE(attributes->gid),
			  .mtime_s =
				  GUINT64_TO_LE((uint64_t)(attributes->mtime_ns / second_ns - (rest_ns < 0))),
			  .mtime_ns = GUINT32_TO_LE((uint32_t)(rest_ns < 0 ? rest_ns + second_ns : rest_ns)),
			  .links = GUINT32_TO_LE(1)},
		.bytes = sizeof(struct disk_inode),
	};
	if (acl_any(attributes) && !S_ISLNK(attributes->mode))
		node_add_acls(&node, attributes);
	return node;
}

/* What follows an inode may not cross into another block. Returns the nid that the inode gets. */
static uint64_t inline_make_room(struct image *image, size_t bytes)
{
	if (image->inlines.at_bytes % EROFS_BLOCK_BYTES + bytes > EROFS_BLOCK_BYTES)
		area_align(image, &image->inlines, EROFS_BLOCK_BYTES);
	return image->inlines.at_bytes / NID_BYTES;
}

/* With `bytes`, those are all of its contents. Returns the nid. */
static uint64_t inline_add(struct image *image, struct node node, const void *data, size_t bytes)
{
	struct area *area = &image->inlines;
	if (node.bytes + bytes > EROFS_BLOCK_BYTES) {
		area_align(image, area, EROFS_BLOCK_BYTES);
		node.inode.block = GUINT32_TO_LE((uint32_t)(area->at_bytes / EROFS_BLOCK_BYTES));
		area_add(image, area, data, bytes);
		area_align(image, area, EROFS_BLOCK_BYTES);
		bytes = 0;
	}
	uint64_t nid = inline_make_room(image, node.bytes + bytes);
	node.inode.format |= GUINT16_TO_LE(bytes ? FORMAT_INLINE : 0);
	area_add(image, area, &node, node.bytes);
	area_add(image, area, data, bytes);
	area_align(image, area, NID_BYTES);
	return nid;
}

static size_t listing_bytes(const struct listing *listing)
{
	return listing->count * sizeof(struct disk_name) + listing->names_bytes;
}

static void listing_add(struct listing *listing, const char *name, uint64_t nid, enum disk_type type)
{
	size_t bytes = strlen(name);
	listing->entries[listing->count++] =
		(struct disk_name){GUINT64_TO_LE(nid), (uint16_t)listing->names_bytes, type};
	memcpy(listing->names + listing->names_bytes, name, bytes);
	listing->names_bytes += bytes;
}

/* Empties it, and returns how many bytes of `ret` it has filled. */
static size_t listing_encode(struct listing *listing, char ret[EROFS_BLOCK_BYTES])
{
	size_t entries_bytes = listing->count * sizeof(struct disk_name), bytes = listing_bytes(listing);
	for (struct disk_name *entry = listing->entries; entry < listing->entries + listing->count; entry++)
		entry->name_at = GUINT16_TO_LE((uint16_t)(entry->name_at + entries_bytes));
	memcpy(ret, listing->entries, entries_bytes);
	memcpy(ret + entries_bytes, listing->names, listing->names_bytes);
	listing->count = listing->names_bytes = 0;
	return bytes;
}

static void directory_end_block(struct image *image)
{
	char block[EROFS_BLOCK_BYTES] = {0};
	listing_encode(&image->listing, block);
	area_add(image, &image->directories, block, sizeof(block));
}

static void directory_add(struct image *image, const char *name, uint64_t nid, enum disk_type type)
{
	if (listing_bytes(&image->listing) + sizeof(struct disk_name) + strlen(name) > EROFS_BLOCK_BYTES)
		directory_end_block(image);
	listing_add(&image->listing, name, nid, type);
}

/* The kernel finds a name by bisection, so these two lie in order among the rest. NULL comes after all. */
static void directory_add_dots_before(struct image *image, const char *name)
{
	static const char *const dots[] = {".", ".."};
	for (; image->dots < 2 && (!name || strcmp(dots[image->dots], name) < 0); image->dots++)
		directory_add(image, dots[image->dots],
			      image->dots ? image->parent_nid : image->directory_nid, TYPE_DIRECTORY);
}

static void directory_end(struct image *image)
{
	directory_add_dots_before(image, NULL);
	directory_end_block(image);
	struct node node =
		node_of(&image->directory.attributes, image->directory_number,
			image->directories.at_bytes - image->directory_at_bytes, image->directory_at_bytes);
	image_write(image, &node, node.bytes, image->directory_nid * NID_BYTES);
}

/* Of a directory that is not empty. If it is inline, its twin holds its nid. */
static int directory_find(struct image *image, const char *path, uint64_t *ret_number, uint64_t *ret_nid,
			  struct manifest_entry *ret)
{
	TRY(manifest_find(image->writing->manifest, path, ret_number, ret));
	*ret_nid = (*ret_number ? inode_at_bytes(*ret_number) : ROOT_AT) / NID_BYTES;
	struct disk_inode twin;
	if (!*ret_number || !acl_any(&ret->attributes) || image->measuring)
		return 0;
	TRY(transfer_read(image->writing->fd, &twin, sizeof(twin), inode_at_bytes(*ret_number)));
	*ret_nid = GUINT64_FROM_LE(twin.size_bytes);
	return 0;
}

static size_t path_directory_bytes(const char *path)
{
	const char *slash = strrchr(path, '/');
	return slash ? (size_t)(slash - path) : 0;
}

/* Begins the directory that `path` is in. */
static int directory_begin(struct image *image, const char *path)
{
	g_autofree char *own = g_strndup(path, path_directory_bytes(path));
	g_autofree char *above = g_strndup(own, path_directory_bytes(own));
	uint64_t parent_number;
	area_flush(image,
		   &image->inodes); /* Its inode is in one of these, and is written again at its end. */
	area_flush(image, &image->inlines);
	image->directory_at_bytes = image->directories.at_bytes;
	image->dots = 0;
	TRY(directory_find(image, above, &parent_number, &image->parent_nid, &image->directory));
	return directory_find(image, own, &image->directory_number, &image->directory_nid, &image->directory);
}

/* Returns 1, 0 or a failure. */
static int directory_is_empty(const struct manifest *manifest, const char *path)
{
	g_autofree char *prefix = g_strconcat(path, "/", NULL);
	struct manifest_entry first;
	uint64_t number;
	TRY(manifest_seek(manifest, prefix, &number));
	int r = manifest_get(manifest, number, &first);
	return r == -ENOENT ? 1 : r < 0 ? r : !g_str_has_prefix(first.path, prefix);
}

/* Returns its nid. */
static uint64_t image_add_empty_directory(struct image *image, const struct manifest_entry *entry,
					  uint64_t number)
{
	const size_t bytes = 2 * sizeof(struct disk_name) + strlen("."
								   "..");
	struct node node = node_of(&entry->attributes, number, bytes, 0);
	struct listing dots = {0};
	char block[EROFS_BLOCK_BYTES];
	listing_add(&dots, ".", inline_make_room(image, node.bytes + bytes), TYPE_DIRECTORY);
	listing_add(&dots, "..", image->directory_nid, TYPE_DIRECTORY);
	return inline_add(image, node, block, listing_encode(&dots, block));
}

/* Adds the inode of anything but the root. */
static int image_add_inode(struct image *image, const struct manifest_entry *entry, uint64_t number,
			   uint64_t *ret_nid)
{
	uint32_t mode = entry->attributes.mode;
	uint64_t size_bytes = S_ISREG(mode) ? entry->size_bytes : S_ISLNK(mode) ? strlen(entry->source) : 0;
	struct node node =
		node_of(&entry->attributes, number, size_bytes, S_ISREG(mode) ? image->data_at_bytes : 0);
	int empty = S_ISDIR(mode) ? directory_is_empty(image->writing->manifest, entry->path) : 0;
	TRY(empty);
	if (empty)
		*ret_nid = image_add_empty_directory(image, entry, number);
	else if (S_ISLNK(mode) || acl_any(&entry->attributes))
		*ret_nid = inline_add(image, node, entry->source, S_ISLNK(mode) ? size_bytes : 0);
	else
		*ret_nid = inode_at_bytes(number) / NID_BYTES;
	if (S_ISDIR(mode))
		node.inode.size_bytes = GUINT64_TO_LE(*ret_nid);
	area_add(image, &image->inodes, &node.inode, sizeof(node.inode));
	image->data_at_bytes += S_ISREG(mode) ? erofs_padded_bytes(size_bytes) : 0;
	return 0;
}

static int image_add(void *arg, const struct manifest_entry *none, const struct manifest_entry *entry)
{
	struct image *image = arg;
	const struct erofs_writing *writing = image->writing;
	uint64_t number = (image->inodes.at_bytes - inode_at_bytes(0)) / sizeof(struct disk_inode);
	uint32_t mode = entry->attributes.mode;
	if (!writing->proceed(writing->arg))
		return -ECANCELED;
	image->has_acls |= acl_any(&entry->attributes);
	if (!number) {
		area_add(image, &image->inodes, &(struct disk_inode){0}, sizeof(struct disk_inode));
		return directory_begin(image, "");
	}
	size_t above_bytes = path_directory_bytes(entry->path);
	if (strncmp(entry->path, image->directory.path, above_bytes) != 0 ||
	    image->directory.path[above_bytes]) {
		directory_end(image);
		TRY(directory_begin(image, entry->path));
	}
	uint64_t nid;
	TRY(image_add_inode(image, entry, number, &nid));
	const char *name = entry->path + above_bytes + (above_bytes > 0);
	directory_add_dots_before(image, name);
	directory_add(image, name, nid,
		      S_ISDIR(mode)   ? TYPE_DIRECTORY
		      : S_ISLNK(mode) ? TYPE_SYMLINK
				      : TYPE_FILE);
	return image->failure;
}

/* Leaves each area's at_bytes at its end. */
static int image_walk(struct image *image)
{
	image->inodes.at_bytes = inode_at_bytes(0);
	TRY(manifest_merge(NULL, image->writing->manifest, image_add, image));
	directory_end(image);
	struct area *areas[] = {&image->inodes, &image->inlines, &image->directories};
	for (size_t i = 0; i < G_N_ELEMENTS(areas); i++) {
		area_align(image, areas[i], EROFS_BLOCK_BYTES);
		area_flush(image, areas[i]);
	}
	return image->failure;
}

static void image_write_superblock(struct image *image)
{
	const struct erofs_writing *writing = image->writing;
	struct disk_superblock superblock = {
		.magic = GUINT32_TO_LE(MAGIC),
		.block_bits = BLOCK_BITS,
		.root_nid = GUINT16_TO_LE(ROOT_AT / NID_BYTES),
		.inodes = GUINT64_TO_LE(writing->manifest->entries),
		.blocks = GUINT32_TO_LE((uint32_t)(image->data_at_bytes / EROFS_BLOCK_BYTES)),
	};
	size_t digits = 0;
	for (const char *each = writing->header->id; *each && digits < 2 * sizeof(superblock.uuid); each++)
		if (g_ascii_isxdigit(*each)) {
			superblock.uuid[digits / 2] |= g_ascii_xdigit_value(*each) << (digits % 2 ? 0 : 4);
			digits++;
		}
	image_write(image, &superblock, sizeof(superblock), SUPERBLOCK_AT);
}

int erofs_write(const struct erofs_writing *writing, struct erofs_layout *ret, struct error *err)
{
	g_autoptr(GString) inodes = g_string_new(NULL);
	g_autoptr(GString) inlines = g_string_new(NULL);
	g_autoptr(GString) directories = g_string_new(NULL);
	struct image image = {writing, .measuring = true, .inodes.pending = inodes,
			      .inlines.pending = inlines, .directories.pending = directories};
	int r = image_walk(&image);
	uint64_t directories_at_bytes = image.inodes.at_bytes + image.inlines.at_bytes;
	ret->metadata_bytes = directories_at_bytes + image.directories.at_bytes;
	ret->has_acls = image.has_acls;
	ret->image_bytes = ret->metadata_bytes + image.data_at_bytes;
	if (r == 0 && ret->image_bytes / EROFS_BLOCK_BYTES > UINT32_MAX)
		return error_set(err, -EFBIG, "a pack holds less than 16 TiB; make versions of its subtrees");

	image.measuring = false;
	image.inlines.at_bytes = image.inodes.at_bytes;
	image.directories.at_bytes = directories_at_bytes;
	image.data_at_bytes = ret->metadata_bytes;
	if (r == 0 && (r = image_walk(&image)) == 0) {
		image_write_superblock(&image);
		r = image.failure;
	}
	return r < 0 ? error_sys(err, r, "cannot write the metadata of a pack") : 0;
}

int erofs_find_file(int fd, uint64_t number, uint64_t *ret_offset_bytes)
{
	struct disk_inode inode;
	if (transfer_read(fd, &inode, sizeof(inode), inode_at_bytes(number)) < 0 ||
	    !S_ISREG(GUINT16_FROM_LE(inode.mode)))
		return -EIO;
	*ret_offset_bytes = (uint64_t)GUINT32_FROM_LE(inode.block) * EROFS_BLOCK_BYTES;
	return 0;
}
