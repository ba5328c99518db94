/* imports: the versions that came in bundles. Unlike others they may have no live tree to be found by, so
 * their directories list them.
 *
 * The index keeps their names, as it does a directory's. The catalog is surveyed for them once, and then by
 * the commands that may change them, and by refresh.
 */
#pragma once

#include "engine/call.h"
#include "engine/core/engine.h"

struct import_entry {
	uint64_t cookie; /* Above that of any real entry. */
	char *directory_key, *name;
};

void imports_open(struct engine *engine);
/* Starts the first survey, as a part of the background scan. */
void imports_scan(struct engine *engine);
bool imports_are_being_scanned(struct engine *engine);
/* Repeats a survey that could not read every header, less and less often. */
void imports_tick(struct engine *engine);
/* Waits for the cold tier, and tells the kernel of the listings that have changed. */
int imports_survey(struct engine *engine, struct error *err);
/* Starts the first survey, unless that was done. With a waiter, it then returns PARKED. */
int imports_survey_once(struct engine *engine, struct waiter *waiter);
/* Of struct import_entry, by cookie. The caller unrefs it. */
GPtrArray *imports_list(struct engine *engine);
