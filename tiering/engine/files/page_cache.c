#include "page_cache.h"

#include "data_path.h"
#include "engine/core/health.h"
#include "engine/core/work.h"
#include "file_table.h"
#include "store/transfer.h"

#include <fcntl.h>

/* A noted file is left alone for a round, so that a batched sync can clean its pages. The next round starts
 * writing those that are still dirty, and the last drops them. */
#define ROUNDS 3
/* With more than this waiting, a drive is slower than the cold tier. Memory then takes up the difference. */
#define DIRECT_BYTES_MAX (64 * CHUNK_BYTES)
#define FEW_PAGES_BYTES (8 << 10)
#define BEHIND_BYTES (8 << 20)

struct page_cache {
	struct lock lock;
	GHashTable *noted[ROUNDS]; /* Sets of inode numbers, the latest first. */
	atomic_uint round;
	atomic_uint_fast64_t direct_bytes[DRIVES_MAX];
};

static GHashTable *inode_set_new(void)
{
	return g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
}

struct page_cache *page_cache_new(void)
{
	struct page_cache *page_cache = g_new0(struct page_cache, 1);
	page_cache->lock = LOCK_OF_RANK(RANK_LEAF);
	page_cache->round = 1;
	for (int round = 0; round < ROUNDS; round++)
		page_cache->noted[round] = inode_set_new();
	return page_cache;
}

void page_cache_free(struct page_cache *page_cache)
{
	for (int round = 0; round < ROUNDS; round++)
		g_hash_table_unref(page_cache->noted[round]);
	g_free(page_cache);
}

void page_cache_note(struct file *file)
{
	struct page_cache *page_cache = file->engine->page_cache;
	if (file->noted_round == page_cache->round)
		return;
	LOCKED(&page_cache->lock);
	file->noted_round = page_cache->round;
	g_hash_table_add(page_cache->noted[0], g_memdup2(&file->ino, sizeof(file->ino)));
}

ssize_t page_cache_read(struct file *file, struct drive *drive, uint64_t serial, int fd, void *out,
			size_t bytes, uint64_t offset_bytes)
{
	/* For a few pages from within a large copy, such as a pack's, filling the cache is the cheaper way.
	 */
	bool few = bytes <= FEW_PAGES_BYTES && file->size_bytes > CHUNK_BYTES &&
		   offset_bytes + bytes < file->size_bytes;
	if (!few && !local_page_is_cached(fd, offset_bytes)) {
		data_path_note_disk_read(file);
		/* This fails for an unaligned range, and on a filesystem without direct I/O. */
		AUTO_CLOSE int direct = local_open_copy(
			drive->local, (struct local_name){file->content, serial}, O_RDONLY | O_DIRECT);
		ssize_t got = direct < 0 ? -1 : pread(direct, out, bytes, (off_t)offset_bytes);
		if (got >= 0)
			return got;
	}
	ssize_t got = pread(fd, out, bytes, (off_t)offset_bytes);
	if (got > 0)
		page_cache_note(file);
	return got;
}

bool page_cache_splice(struct file *file, int fd, uint64_t offset_bytes, size_t bytes, splice_fn *splice,
		       void *arg)
{
	posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
	if (!splice(arg, fd, offset_bytes, bytes))
		return false;
	/* The steps overlap, as the kernel keeps a large page that either end of one would cut. */
	uint64_t end_bytes = offset_bytes + bytes, step = end_bytes / BEHIND_BYTES;
	if (step > offset_bytes / BEHIND_BYTES || end_bytes == file->size_bytes) {
		uint64_t from_bytes = (step - MIN(step, 2)) * BEHIND_BYTES;
		posix_fadvise(fd, (off_t)from_bytes, (off_t)(end_bytes - from_bytes), POSIX_FADV_DONTNEED);
	}
	page_cache_note(file);
	return true;
}

int page_cache_read_own(int fd, char *out, size_t bytes, uint64_t offset_bytes)
{
	if (!local_page_is_cached(fd, offset_bytes) && fcntl(fd, F_SETFL, O_NOATIME | O_DIRECT) == 0) {
		if (pread(fd, out, bytes, (off_t)offset_bytes) == (ssize_t)bytes)
			return 0;
		fcntl(fd, F_SETFL, O_NOATIME);
	}
	return transfer_read(fd, out, bytes, offset_bytes);
}

int page_cache_write_own(struct drive *drive, int fd, const char *data, size_t bytes, uint64_t offset_bytes)
{
	atomic_uint_fast64_t *direct_bytes = &drive->engine->page_cache->direct_bytes[drive->number];
	bool written = false;
	if (atomic_fetch_add(direct_bytes, bytes) + bytes <= DIRECT_BYTES_MAX &&
	    fcntl(fd, F_SETFL, O_NOATIME | O_DIRECT) == 0) {
		written = pwrite(fd, data, bytes, (off_t)offset_bytes) == (ssize_t)bytes;
		fcntl(fd, F_SETFL, O_NOATIME);
	}
	*direct_bytes -= bytes;
	return written ? 0 : transfer_write_uncached(fd, data, bytes, offset_bytes);
}

/* Holds the file's lock, as a move would take the descriptor for a reader's. */
static void page_cache_drop(struct engine *engine, uint64_t ino)
{
	AUTO_FILE struct file *file = NULL;
	if (file_get(engine, ino, &file) < 0)
		return;
	LOCKED(&file->lock);
	if (!file->serial || file->backing_id ||
	    (file->plain && !file->handles && !data_path_is_served(file)))
		return; /* Passthrough drops the mount's pages instead. */
	if (file->writers && file->open) {
		/* Later, or it would be written twice, and read back to change a part of a page. */
		page_cache_note(file);
		return;
	}
	FOR_EACH_DRIVE (drive, engine) {
		bool whole = file->plain || file->compressed;
		if ((whole && drive != file->drive) || health_drive_is_failing(drive, NULL))
			continue;
		AUTO_CLOSE int fd = local_open_copy(drive->local, file_copy_name(file), O_RDONLY);
		if (fd >= 0)
			posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	}
}

static void page_cache_drop_all(struct engine *engine, GHashTable *inodes)
{
	GHashTableIter each;
	void *ino;
	for (g_hash_table_iter_init(&each, inodes);
	     g_hash_table_iter_next(&each, &ino, NULL) && !engine->stopping;)
		page_cache_drop(engine, *(uint64_t *)ino);
}

static int page_cache_drop_work(struct engine *engine, const struct work *work, struct error *err)
{
	struct page_cache *page_cache = engine->page_cache;
	lock_take(&page_cache->lock);
	g_autoptr(GHashTable) oldest = page_cache->noted[ROUNDS - 1];
	memmove(page_cache->noted + 1, page_cache->noted, (ROUNDS - 1) * sizeof(GHashTable *));
	page_cache->noted[0] = inode_set_new();
	page_cache->round++;
	lock_release(&page_cache->lock);
	page_cache_drop_all(engine, page_cache->noted[ROUNDS - 1]);
	page_cache_drop_all(engine, oldest);
	return 0;
}

void page_cache_drop_soon(struct engine *engine)
{
	unsigned count = 0;
	lock_take(&engine->page_cache->lock);
	for (int round = 0; round < ROUNDS; round++)
		count += g_hash_table_size(engine->page_cache->noted[round]);
	lock_release(&engine->page_cache->lock);
	if (count)
		work_start(engine, &(struct work){.run = page_cache_drop_work,
						  .pool = engine->move_pool,
						  .urgency = URGENCY_BACKGROUND});
}
