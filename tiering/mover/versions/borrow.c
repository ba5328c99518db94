/* An open file of a version has one handle on its holder.
 *
 * If the holder's copy is lent, the kernel reads that directly, and a writer of the live file gets a copy of
 * its own first. Otherwise the daemon serves each read, and checks afterwards that no writer has come.
 */
#include "mover/placement/warmth.h"
#include "mover/reading/lend.h"
#include "mover/versions/holder.h"

struct borrower {
	uint64_t ino;
	unsigned users; /* Handles, and opens under way. Under the catalog's lock. */

	pthread_mutex_t lock; /* Taken before the holder's. */
	unsigned handles;
	int backing_id;
	struct version *version;
	uint64_t holder; /* Or 0. */
	unsigned write_opens;
};

struct delivery {
	struct file *file;
	unsigned write_opens;
	void (*deliver)(void *arg, const void *data, size_t bytes);
	void *arg;
	bool done;
};

static void borrower_free(void *arg)
{
	struct borrower *borrower = arg;
	g_clear_pointer(&borrower->version, version_unref);
	g_free(borrower);
}

GHashTable *borrowers_new(void)
{
	return g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, borrower_free);
}

static struct borrower *borrower_get(struct catalog *catalog, uint64_t ino)
{
	LOCKED(&catalog->lock);
	struct borrower *borrower = g_hash_table_lookup(catalog->borrowers, &ino);
	if (!borrower) {
		borrower = g_new(struct borrower, 1);
		*borrower = (struct borrower){ino, .lock = PTHREAD_MUTEX_INITIALIZER};
		g_hash_table_insert(catalog->borrowers, &borrower->ino, borrower);
	}
	borrower->users++;
	return borrower;
}

static void borrower_put(struct catalog *catalog, struct borrower *borrower, unsigned uses)
{
	LOCKED(&catalog->lock);
	if (borrower->version)
		borrower->version->used_s = clock_wall_ns() / NS_PER_S;
	if (!(borrower->users -= uses))
		g_hash_table_remove(catalog->borrowers, &borrower->ino);
}

static void borrower_let_go(struct tiers *tiers, struct borrower *borrower)
{
	if (!borrower->holder)
		return;
	file_close(tiers, borrower->holder, false);
	orphans_reap(tiers, borrower->holder); /* The kernel may have forgotten it meanwhile. */
	borrower->holder = 0;
}

/* False if a writer has come since the holder was chosen. */
static bool borrower_settle(struct tiers *tiers, struct borrower *borrower, uint64_t generation)
{
	AUTO_FILE struct file *file = files_find(tiers, borrower->holder);
	struct content content;
	LOCKED(&file->lock);
	borrower->write_opens = file->write_opens;
	if (index_get_content(tiers->index, file->content, &content) < 0 || content.open ||
	    content.generation != generation)
		return false;
	if (!borrower->handles)
		borrower->backing_id = lend_attach(file);
	return true;
}

static int borrower_hold(struct tiers *tiers, struct borrower *borrower, enum holder_choice choice,
			 bool counts, struct waiter *waiter, struct error *err)
{
	struct manifest_entry entry;
	struct content content;
	if (borrower->version)
		TRY(manifest_get(borrower->version->manifest, borrower->ino % (1U << MANIFEST_ENTRY_BITS),
				 &entry));
	else
		TRY(frozen_get(tiers, borrower->ino, &borrower->version, &entry));
	TRY(holder_find(tiers, borrower->version, &entry,
			waiter->waited & WAIT_STALE ? HOLDER_STAND_IN : choice, &content, err));
	int r = file_open(tiers, content.ino, (struct opening){.counts = counts, .borrows = true}, waiter,
			  err);
	if (r >= 0) {
		borrower->holder = content.ino;
		if (borrower_settle(tiers, borrower, content.generation))
			return 0;
		borrower_let_go(tiers, borrower);
	}
	if ((r >= 0 || r == -ESTALE) && choice != HOLDER_STAND_IN)
		return borrower_hold(tiers, borrower, HOLDER_STAND_IN, counts, waiter, err);
	return r < 0 ? r : -EIO;
}

static int borrower_open(struct tiers *tiers, struct borrower *borrower, bool counts, struct waiter *waiter,
			 struct error *err)
{
	LOCKED(&borrower->lock);
	AUTO_FILE struct file *file = borrower->holder ? files_find(tiers, borrower->holder) : NULL;
	if (file && counts)
		warmth_read(file);
	if (!borrower->handles)
		TRY(borrower_hold(tiers, borrower, HOLDER_ANY, counts, waiter, err));
	borrower->handles++;
	return borrower->backing_id;
}

int borrow_open(struct tiers *tiers, uint64_t ino, struct opening opening, struct waiter *waiter,
		struct error *err)
{
	if (opening.write || opening.truncate)
		return -EROFS;
	struct borrower *borrower = borrower_get(tiers->catalog, ino);
	int r = borrower_open(tiers, borrower, opening.counts, waiter, err);
	if (r < 0)
		borrower_put(tiers->catalog, borrower, 1);
	return r;
}

int borrow_resume(struct tiers *tiers, uint64_t ino, int backing_id)
{
	struct borrower *borrower = borrower_get(tiers->catalog, ino);
	LOCKED(&borrower->lock);
	borrower->handles++;
	borrower->backing_id = backing_id;
	return 0;
}

void borrow_close(struct tiers *tiers, uint64_t ino)
{
	struct borrower *borrower = borrower_get(tiers->catalog, ino);
	pthread_mutex_lock(&borrower->lock);
	if (!--borrower->handles) {
		if (borrower->backing_id)
			tiers->hooks.detach(tiers->hooks.arg, borrower->backing_id);
		borrower->backing_id = 0;
		borrower_let_go(tiers, borrower);
	}
	pthread_mutex_unlock(&borrower->lock);
	borrower_put(tiers->catalog, borrower, 2);
}

static void borrow_deliver(void *arg, const void *data, size_t bytes)
{
	struct delivery *delivery = arg;
	delivery->done = delivery->file->write_opens == delivery->write_opens; /* I5 */
	if (delivery->done)
		delivery->deliver(delivery->arg, data, bytes);
}

/* `spoilt` is a holder that will not do, or 0. */
static int borrower_choose(struct tiers *tiers, struct borrower *borrower, uint64_t spoilt,
			   struct delivery *delivery, struct waiter *waiter, struct error *err)
{
	LOCKED(&borrower->lock);
	if (!borrower->handles)
		return -EBADF;
	if (borrower->holder == spoilt)
		borrower_let_go(tiers, borrower);
	if (!borrower->holder)
		TRY(borrower_hold(tiers, borrower, spoilt ? HOLDER_STAND_IN : HOLDER_ANY, false, waiter,
				  err));
	delivery->file = files_find(tiers, borrower->holder);
	delivery->write_opens = borrower->write_opens;
	return 0;
}

static bool borrow_is_live(struct tiers *tiers, uint64_t holder)
{
	struct inode inode;
	return index_get_inode(tiers->index, holder, &inode) < 0 || inode.parent != STAND_INS_PARENT;
}

int borrow_read(struct tiers *tiers, uint64_t ino, uint64_t offset_bytes, size_t bytes, struct waiter *waiter,
		void (*deliver)(void *arg, const void *data, size_t bytes), void *arg, struct error *err)
{
	struct borrower *borrower = borrower_get(tiers->catalog, ino);
	struct delivery delivery = {.deliver = deliver, .arg = arg};
	int r = 0;
	for (uint64_t spoilt = 0; !delivery.done && r == 0;) {
		if ((r = borrower_choose(tiers, borrower, spoilt, &delivery, waiter, err)) < 0)
			break;
		AUTO_FILE struct file *file = delivery.file;
		if (!(waiter->waited & WAIT_STALE && borrow_is_live(tiers, file->ino)) &&
		    file->write_opens == delivery.write_opens)
			r = file_read(file, offset_bytes, bytes, waiter, borrow_deliver, &delivery, err);
		if (r == -ESTALE && !spoilt)
			r = 0;
		spoilt = file->ino;
	}
	borrower_put(tiers->catalog, borrower, 1);
	return r;
}
