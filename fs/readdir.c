/* Reading directories. An entry's cookie is its offset, so a stream needs no state of ours. */
#include "fs/operations.h"
#include "mover/listing.h"

struct page {
	struct request *request;
	bool plus;
	char *data;
	size_t bytes, capacity;
	int result;
};

void op_opendir(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	/* ENOSYS has the kernel open directories by itself from now on, and keep their listings. */
	if (kernel_offers(request_of(req)->fs->shared->init) & FUSE_NO_OPENDIR_SUPPORT)
		fuse_reply_err(req, ENOSYS);
	else
		fuse_reply_open(req, info);
}

static bool page_add(struct page *page, const char *name, const struct fuse_entry_param *entry,
		     uint64_t cookie)
{
	char *end = page->data + page->bytes;
	size_t room = page->capacity - page->bytes;
	size_t bytes =
		page->plus
			? fuse_add_direntry_plus(page->request->req, end, room, name, entry, (off_t)cookie)
			: fuse_add_direntry(page->request->req, end, room, name, &entry->attr, (off_t)cookie);
	if (bytes <= room)
		page->bytes += bytes;
	return bytes <= room;
}

static bool page_add_entry(void *arg, const struct entry *entry)
{
	struct page *page = arg;
	struct fuse_entry_param described = {.attr = {.st_ino = entry->ino, .st_mode = entry->type}};
	int r = page->plus ? lookup_describe(page->request, entry->ino, &described) : 0;
	if (r == -ESTALE) /* Removed since the scan began. */
		return true;
	page->result = r;
	return r == 0 && page_add(page, entry->name, &described, entry->cookie);
}

static int readdir_reply(struct request *request, uint64_t ino, size_t capacity, uint64_t after, bool plus)
{
	struct inode directory;
	TRY(lookup_inode(request, ino, &directory));
	TRY(listing_need(request->tiers, &directory, &request->waiter));

	g_autofree char *data = g_malloc(capacity);
	struct page page = {request, plus, data, 0, capacity};
	const uint64_t dots[] = {ino, ino == ROOT_INO ? ino : directory.parent};
	for (; after < G_N_ELEMENTS(dots); after++)
		page_add(&page, after ? ".." : ".",
			 &(struct fuse_entry_param){.attr = {.st_ino = dots[after], .st_mode = S_IFDIR}},
			 after + 1);
	TRY(index_scan_entries(request->index, ino, after, page_add_entry, &page));
	TRY(page.result);
	fuse_reply_buf(request->req, data, page.bytes);
	return REPLIED;
}

void op_readdir(fuse_req_t req, fuse_ino_t ino, size_t bytes, off_t after, struct fuse_file_info *info)
{
	request_end(req, readdir_reply(request_of(req), ino, bytes, (uint64_t)after, false));
}

void op_readdirplus(fuse_req_t req, fuse_ino_t ino, size_t bytes, off_t after, struct fuse_file_info *info)
{
	request_end(req, readdir_reply(request_of(req), ino, bytes, (uint64_t)after, true));
}

void op_fsyncdir(fuse_req_t req, fuse_ino_t ino, int only_data, struct fuse_file_info *info)
{
	struct request *request = request_of(req);
	request_end(req, index_sync(request->index, index_position(request->index), &request->err));
}
