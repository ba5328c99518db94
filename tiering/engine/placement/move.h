/* move: carries a flushed content's copy between hot and warm, or drops it.
 *
 * A copy on hot is always plain; compress.h decides its form on warm.
 *
 * Moves and drops give -EBUSY for a whole copy that is open, mapped or unflushed (I2, I9), and 0 if `from` no
 * longer has it.
 */
#pragma once

#include "engine/files/file.h"
#include "need.h"

/* `need` says what the copy may displace; its size is filled in. -ENOSPC if it gets no room. With `to` the
 * same as `from`, it is for a copy on a drained drive. */
int move_copy(struct file *file, enum tier from, enum tier to, const struct need *need, struct error *err);
int move_drop(struct file *file, enum tier from, struct error *err);
/* Turns a whole copy on `from` into a partial one with every chunk, so that some of them can move. */
int move_split(struct file *file, enum tier from, struct error *err);
/* Rewrites the copy that `content` names, on its own drive, in the smaller form that `copy` describes. Gives
 * -ECANCELED as soon as anything else wants to move or write the file. */
int move_in_place(struct file *file, const struct content *content, const struct copy *copy,
		  struct error *err);
/* Turns frames or versions' copy into a plain one of the file's own, for a writer or an upload: even if it is
 * open or unflushed. Another move may get in first, so the caller looks at the copy again. */
int move_expand(struct file *file, struct error *err);
