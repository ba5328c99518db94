/* listing: bringing the cold tier's directories into the index: on first use, by the scan, and again on
 * refresh.
 *
 * No key is changed before the cold directories above it have been listed (I7). So a first listing finds
 * nothing that write-back put there, whatever has been renamed meanwhile.
 */
#pragma once

#include "mover/jobs.h"
#include "mover/writeback/writeback.h"

struct listings *listings_new(void);
void listings_free(struct listings *listings);

/* Return 0 if the directory is listed, and otherwise PARKED until it is. */
int listing_need(struct tiers *tiers, const struct inode *directory, struct waiter *waiter);
/* For a name that an unlisted directory lacks so far: PARKED while the cold tier is asked about that name
 * alone, and -ENOENT once it has been. */
int listing_probe(struct tiers *tiers, const struct inode *directory, const char *name,
		  struct waiter *waiter);
/* Blocks until every cold directory above `key`, and `key` itself if it is one, is listed. */
int listing_ensure_above(struct tiers *tiers, const char *key, struct error *err);

/* Lists whatever is unlisted, in the background. */
void scan_start(struct tiers *tiers);
bool scan_is_running(struct tiers *tiers);

/* Picks up outside changes to the file or tree at `key`. */
int refresh_run(struct tiers *tiers, const char *key, struct progress *progress, struct error *err);
/* The same for one directory, without asking whether it is itself gone. Adds to `pending` the keys of the
 * directories to do next, which the caller frees. */
int refresh_directory(struct tiers *tiers, const char *key, GQueue *pending, struct progress *progress,
		      struct error *err);
/* Call in the transaction that changes what is seen at `key`: a listing under way may be out of date there.
 */
void listing_note_change(struct tiers *tiers, const char *key);

struct listings {
	GList *refreshes; /* Under the transaction. */
	atomic_bool scanning;
};

/* Lists one cold directory, waiting out an outage; `page` may then get some entries twice. */
int listing_read(struct tiers *tiers, const char *key, int64_t since_ns, store_page_fn *page, void *arg,
		 struct error *err);
/* Starts a directory's first listing, or joins it. */
int listing_await(struct tiers *tiers, uint64_t ino, enum priority priority, struct waiter *waiter);
