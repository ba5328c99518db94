/* Reading directories. An entry's cookie is its offset, so a stream needs no state of ours. */
#include "fs/operations.h"
#include "fs/session.h"
#include "mover/cluster/consistency.h"
#include "mover/namespace/listing.h"
#include "mover/versions/holder.h"

struct page {
	struct request *request;
	bool plus;
	char *data;
	size_t bytes, capacity;
	GArray *entries;
	size_t promised_bytes;
};

static int readdir_open(struct request *request, uint64_t ino, struct fuse_file_info *info)
{
	TRY(sharing_relist(request, ino, NULL, false, WAIT_CHECK));
	info->cache_readdir = info->keep_cache = !sharing_concerns(request, ino);
	fuse_reply_open(request->req, info);
	return REPLIED;
}

void op_opendir(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	/* ENOSYS has the kernel open directories by itself from now on, and keep their listings. But this
	 * request is where libfuse enforces allow_root, and where a shared directory is listed again. */
	struct request *request = request_of(req);
	const struct filesystem *fs = request->fs;
	if (kernel_offers(fs->shared->init) & FUSE_NO_OPENDIR_SUPPORT && !session_is_for_root_only(fs) &&
	    !consistency_in_use(request->tiers))
		fuse_reply_err(req, ENOSYS);
	else
		request_end(req, readdir_open(request, ino, info));
}

/* Returns what the entry takes, whether or not there is room for it. */
static size_t page_format(const struct page *page, size_t room, const char *name,
			  const struct fuse_entry_param *entry, uint64_t cookie)
{
	char *end = page->data + page->bytes;
	return page->plus
		       ? fuse_add_direntry_plus(page->request->req, end, room, name, entry, (off_t)cookie)
		       : fuse_add_direntry(page->request->req, end, room, name, &entry->attr, (off_t)cookie);
}

static void page_add(struct page *page, const char *name, const struct fuse_entry_param *entry,
		     uint64_t cookie)
{
	page->bytes += page_format(page, page->capacity - page->bytes, name, entry, cookie);
}

static bool page_offer(void *arg, const char *name, const struct fuse_entry_param *entry, uint64_t cookie)
{
	struct page *page = arg;
	bool fits = page->bytes + page_format(page, 0, name, entry, cookie) <= page->capacity;
	if (fits)
		page_add(page, name, entry, cookie);
	return fits;
}

static bool page_choose(void *arg, const struct entry *entry)
{
	struct page *page = arg;
	page->promised_bytes += page_format(page, 0, entry->name, &(struct fuse_entry_param){0}, 0);
	if (page->promised_bytes > page->capacity)
		return false;
	g_array_append_vals(page->entries, entry, 1);
	return true;
}

static int page_fill(struct page *page, uint64_t ino, uint64_t after)
{
	struct index *index = page->request->index;
	page->promised_bytes = page->bytes;
	TRY(index_scan_entries(index, ino, after, page_choose, page));
	unsigned count = page->entries->len;
	if (page->plus)
		index_read_ahead(index, (const struct entry *)page->entries->data, count);

	bool shared = sharing_concerns(page->request, ino);
	for (unsigned i = 0; i < count; i++) {
		const struct entry *entry = &g_array_index(page->entries, struct entry, i);
		struct fuse_entry_param described;
		/* One that cannot be described goes as a bare name, and a lookup of it says why. */
		if (!page->plus || lookup_describe(page->request, entry->ino, &described) < 0)
			described = (struct fuse_entry_param){
				.attr = {.st_ino = entry->ino, .st_mode = entry->type}};
		if (shared)
			sharing_limit_caching(page->request, ino, entry->name, &described);
		page_add(page, entry->name, &described, entry->cookie);
	}
	return 0;
}

static int readdir_reply(struct request *request, uint64_t ino, size_t capacity, uint64_t after, bool plus)
{
	struct inode directory;
	bool frozen = ino_is_frozen(ino);
	if (!frozen) {
		TRY(lookup_inode(request, ino, &directory));
		TRY(listing_need(request->tiers, &directory, &request->waiter));
	}

	g_autofree char *data = g_malloc(capacity);
	g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct entry));
	struct page page = {request, plus, data, 0, capacity, entries};
	const uint64_t dots[DOT_COOKIES] = {ino, frozen || ino == ROOT_INO ? ino : directory.parent};
	for (; after < G_N_ELEMENTS(dots); after++)
		page_add(&page, after ? ".." : ".",
			 &(struct fuse_entry_param){.attr = {.st_ino = dots[after], .st_mode = S_IFDIR}},
			 after + 1);
	TRY(frozen ? frozen_list(request, ino, after, page_offer, &page) : page_fill(&page, ino, after));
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
