/* progress: how far a long operation has got, and whether it is still wanted. */
#pragma once

#include "base/error.h"
#include "engine/caller.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct progress {
	uint64_t files, bytes, total_files, total_bytes;
	uint64_t added, changed, removed, scratch_files;
	struct error note; /* What it is waiting for, or "". */
	/* Called now and then, on the caller's thread. False cancels. */
	bool (*report)(struct progress *progress);
	/* For those that have findings (findings.h). */
	void (*found)(struct progress *progress, const json_t *finding);
	/* Whose command it is; NULL for an operator's, or the mount's own. Walks pass over what they may not
	 * read. */
	const struct caller *user;
	bool refused; /* See progress_refuse(). */
};

/* What a user is told in place of an outage's cause. */
#define PROGRESS_OUTAGE "waiting for the cold tier, which is failing"

/* As error_set(), for a message that names nothing which the user may not see. Any other goes to the log. */
#define progress_refuse(progress, err, code, ...) \
	((progress)->refused = true, error_set(err, code, __VA_ARGS__))

/* The `report` of work that nobody watches. */
static inline bool progress_unwatched(struct progress *progress)
{
	return true;
}

/* A part of a command that has its own counts and rights, and is cancelled with it. */
struct progress_part {
	struct progress progress;
	struct progress *whole;
};

static inline bool progress_part_report(struct progress *progress)
{
	struct progress *whole = ((struct progress_part *)progress)->whole;
	whole->note = progress->note;
	return whole->report(whole);
}

static inline struct progress_part progress_part_of(struct progress *whole, const struct caller *user)
{
	return (struct progress_part){{.note = whole->note, .report = progress_part_report, .user = user},
				      whole};
}
