/* spool: a plan's paths, as they were written, in a file beside the index.
 *
 * So a plan of any length takes little memory, and the next worker carries on with it. Nothing is synced, as
 * no plan outlives its mount.
 *
 * Locking  One thread at a time may append or save. One other may take paths meanwhile.
 */
#pragma once

#include "base/error.h"
#include "engine/caller.h"

#include <glib.h>

#define SPOOL_BUFFER_BYTES (4 * PATH_MAX)

/* The start of the file. */
struct spool_head {
	uint32_t version;
	bool closed;
	char separator;       /* NUL if the first piece held one, and otherwise a newline. */
	uint64_t directory;   /* Where relative paths start. */
	uint64_t last_append; /* Its request, which may be sent again. */
	uint64_t bytes;       /* Of paths. Places in them are called marks. */
	uint64_t read_mark;   /* The readers have got this far. */
	struct caller who;
};

struct spool {
	int fd;
	char *path;
	struct spool_head head;
	uint64_t freed_mark;
	/* The taker's. */
	uint64_t taken_mark; /* Just after the last path taken. */
	bool overlong;       /* The path at that mark is being passed over. */
	size_t begin, end;
	char buffer[SPOOL_BUFFER_BYTES + 1];
};

/* The ids of the spools that an earlier worker left. */
GArray *spool_list(const char *index_path);
int spool_create(struct spool *spool, const char *index_path, uint64_t id, uint64_t directory,
		 const struct caller *who, struct error *err);
/* Resumes at the read mark. Whatever it returns, spool_close() must follow. */
int spool_load(struct spool *spool, const char *index_path, uint64_t id);
void spool_close(struct spool *spool, bool remove);

int spool_append(struct spool *spool, uint64_t request, const char *data, size_t bytes, struct error *err);
/* Stores the head, and gives the disk back what is before the read mark. */
int spool_save(struct spool *spool);
/* The next path, which lasts until the next call, or NULL. `head` is a copy, taken under the appenders' lock.
 * A path that cannot be one is given as "". */
const char *spool_take(struct spool *spool, const struct spool_head *head);
/* Has the taker go on from this later mark. */
void spool_skip_to(struct spool *spool, uint64_t mark);
/* For the taker: a copy to take from, which leaves the spool where it is. It is only to be freed. */
struct spool *spool_fork(const struct spool *spool);
