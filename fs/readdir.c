#include "readdir.h"

#include "engine/names.h"
#include "entry.h"
#include "request.h"

struct page {
	struct listing_page listing;
	fuse_req_t req;
	char *data;
	size_t bytes, reserved_bytes, capacity;
};

void op_opendir(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	enum validity validity;
	int r = engine_open_directory(call_of(req), ino, &validity);
	if (r) {
		request_end(req, r);
		return;
	}
	info->cache_readdir = info->keep_cache = validity == VALID_UNTIL_STALE;
	fuse_reply_open(req, info);
}

/* Returns what the entry takes, whether or not there is room for it. */
static size_t page_format(const struct page *page, size_t room, const char *name,
			  const struct fuse_entry_param *entry, uint64_t cookie)
{
	char *end = page->data + page->bytes;
	return page->listing.described
		       ? fuse_add_direntry_plus(page->req, end, room, name, entry, (off_t)cookie)
		       : fuse_add_direntry(page->req, end, room, name, &entry->attr, (off_t)cookie);
}

static bool page_reserve(struct listing_page *listing, const char *name)
{
	struct page *page = (struct page *)listing;
	page->reserved_bytes += page_format(page, 0, name, &(struct fuse_entry_param){0}, 0);
	return page->reserved_bytes <= page->capacity;
}

static void page_add(struct listing_page *listing, const char *name, const struct description *description,
		     bool valid, uint64_t cookie)
{
	struct page *page = (struct page *)listing;
	struct fuse_entry_param entry = entry_from(description);
	if (!valid)
		entry.ino = 0;
	page->bytes += page_format(page, page->capacity - page->bytes, name, &entry, cookie);
}

static void readdir_reply(fuse_req_t req, uint64_t ino, size_t capacity, off_t after, bool described)
{
	g_autofree char *data = g_malloc(capacity);
	struct page page = {{described, page_reserve, page_add}, req, data, .capacity = capacity};
	int r = engine_list(call_of(req), ino, (uint64_t)after, &page.listing);
	if (r)
		request_end(req, r);
	else
		fuse_reply_buf(req, data, page.bytes);
}

void op_readdir(fuse_req_t req, fuse_ino_t ino, size_t bytes, off_t after, struct fuse_file_info *info)
{
	readdir_reply(req, ino, bytes, after, false);
}

void op_readdirplus(fuse_req_t req, fuse_ino_t ino, size_t bytes, off_t after, struct fuse_file_info *info)
{
	readdir_reply(req, ino, bytes, after, true);
}

void op_fsyncdir(fuse_req_t req, fuse_ino_t ino, int only_data, struct fuse_file_info *info)
{
	request_end(req, engine_sync_names(call_of(req)));
}
