/* listing: bringing the cold tier's directories into the index: on first use, by the scan, and again on
 * refresh.
 *
 * No key is changed before the cold directories above it have been listed (I7). So a first listing finds
 * nothing that write-back put there, whatever has been renamed meanwhile.
 */
#pragma once

#include "base/pool.h"
#include "engine/call.h"
#include "engine/core/engine.h"

/* Return 0 if the directory is listed, and otherwise PARKED until it is. */
int listing_need(struct engine *engine, const struct inode *directory, struct waiter *waiter);
/* For a name that an unlisted directory lacks so far: PARKED while the cold tier is asked about that name
 * alone, and -ENOENT once it has been. */
int listing_probe(struct engine *engine, const struct inode *directory, const char *name,
		  struct waiter *waiter);
/* Blocks until every cold directory above `key`, and `key` itself if it is one, is listed. */
int listing_ensure_above(struct engine *engine, const char *key, struct error *err);

/* Lists one cold directory, waiting out an outage; `page` may then get some entries twice. */
int listing_read(struct engine *engine, const char *key, int64_t since_ns, store_page_fn *page, void *arg,
		 struct error *err);
/* The same for a caller that brings the entries into the index. The directory's own attributes follow. */
int listing_take_in(struct engine *engine, const char *key, int64_t since_ns, store_page_fn *page, void *arg,
		    struct error *err);
/* Starts a directory's first listing, or joins it. */
int listing_await(struct engine *engine, uint64_t ino, enum urgency urgency, struct waiter *waiter);
