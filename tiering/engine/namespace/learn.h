/* learn: having attributes known by the time they matter, with as few requests as may be (I10).
 *
 * A listing of S3 has none. A directory's come with its own listing, and a file's with its first read. Until
 * then a file is shown with the defaults if a sample of its directory suggests that it has no others; if not,
 * its object is asked first. While the cold tier is away nothing waits, and the index has the last word.
 */
#pragma once

#include "engine/call.h"
#include "engine/core/engine.h"

/* Whether the inode's attributes may be shown without asking. */
bool learn_is_settled(struct engine *engine, const struct inode *inode);

/* Whether an open for reading is to fetch the file's start, which brings its attributes for free. */
bool learn_comes_with_start(struct engine *engine, const struct inode *inode, const struct content *content);

/* These return 0 or PARKED, and wait for each thing once at most. */

/* Until the directory is sampled, if that is due. */
int learn_await_sample(struct engine *engine, const struct inode *directory, struct waiter *waiter);
/* Until the inode is settled. The entries after it are asked meanwhile, as `ls -l` will want them next. */
int learn_await_settled(struct engine *engine, uint64_t ino, struct waiter *waiter);
/* Until its own object has been asked, whatever is presumed. */
int learn_await_known(struct engine *engine, const struct inode *inode, struct waiter *waiter);

/* Blocks until every entry of a listed directory is settled, or with `exactly` known; or fails. */
int learn_directory(struct engine *engine, uint64_t ino, bool exactly, struct error *err);
/* Call once a cold directory has been listed. */
void learn_note_listed(struct engine *engine, const char *key);
