/* pseudofile: what the plan file and the control file share. Neither has a record in the index: its inode
 * number is its directory's with one more bit. */
#pragma once

#include "engine/description.h"
#include "request.h"

#define PLANFILE_BIT (UINT64_C(1) << 62)
#define CONTROLFILE_BIT (UINT64_C(1) << 63)

/* What a lookup finds. */
struct description pseudofile_describe(uint64_t ino);

/* Returns REPLIED, or -ENOENT if the caller is no longer waiting. */
int pseudofile_reply(const struct request *request, const void *body, size_t bytes);
/* The same for another thread, once the struct request is gone. */
int pseudofile_reply_later(int device, uint64_t unique, const void *body, size_t bytes);
/* Answers the requests that are the same for both files. */
int pseudofile_run(struct request *request);
/* Ends a request with 0, REPLIED or a failure. */
void pseudofile_end(struct request *request, int result);
