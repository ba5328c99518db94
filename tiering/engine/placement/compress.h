/* compress: which copies on warm become frames, and when.
 *
 * A demotion compresses on the way. Any other copy arrives plain, since a reader or a writer is waiting, and
 * is compressed where it lies once it is flushed and closed.
 */
#pragma once

#include "engine/files/file.h"

/* Samples a plain copy, if the policy lets it be compressed on warm, and gives the copy that it should
 * become there: frames, with an estimate of their size; or itself, perhaps marked as sampled. */
struct copy compress_judge(struct engine *engine, const struct content *content);
/* Compresses the file's copy in the background, if it is a plain one on warm and that is worth it. Needs the
 * file's lock. */
void compress_soon(struct file *file);
