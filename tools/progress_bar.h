/* progress_bar: shows how an order is going, on stderr. A bar on a terminal; elsewhere, only new notes. */
#pragma once

#include "base/json.h"

#include <stdbool.h>
#include <stdint.h>

struct progress_bar {
	/* Sums over the requests that are done. */
	long long files, bytes, added, changed, removed;
	json_t *rows; /* If the caller sets this, it collects the rows. */
	int64_t began_ns, drawn_ns;
	unsigned note_hash;
	bool on_screen;
	struct findings *findings; /* For an order that has any. */
};

struct progress_bar progress_bar_begin(void);
/* `report` is P of fs/protocol.h. */
void progress_bar_update(struct progress_bar *progress, const json_t *report);
void progress_bar_add_done(struct progress_bar *progress, const json_t *report);
/* Takes the bar away, so that something else can be said. */
void progress_bar_clear(struct progress_bar *progress);
/* Says, for instance, "promoted 3 files (1.0 GiB) in 2s". */
void progress_bar_conclude(const struct progress_bar *progress, const char *verb);
