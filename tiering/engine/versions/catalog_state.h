/* catalog_state: the insides of the catalog.
 *
 * Private to  versions/
 */
#pragma once

#include "base/lock.h"

#include <glib.h>
#include <stdatomic.h>
#include <stdint.h>

struct catalog {
	char *path;
	struct lock syncing; /* Held across listing the catalog or changing it. */
	struct lock loading; /* Held across loading a manifest. */
	struct lock requesting, saving, tidying, surveying;
	atomic_bool packing; /* Held by a pack's writer. */

	struct lock lock;
	GHashTable *listed;                /* By name. */
	GHashTable *packs;                 /* Their records, of struct object, by the pack's name. */
	atomic_int_fast64_t pack_found_ns; /* When the view last gained one. */
	GPtrArray *loaded;
	int64_t view_ns;           /* When the listing began; 0 if there has been none. */
	uint64_t changes;          /* Rises whenever `listed` changes. */
	GPtrArray *imports;        /* Of struct import_entry, by cookie. It is replaced whole. */
	uint64_t surveyed_changes; /* Under `surveying`: one more than `changes` was then. */
	atomic_bool surveyed;      /* A survey for those has been tried. */
	atomic_bool scans_imports;
	atomic_bool survey_unfinished;           /* The last could not read every header. */
	int64_t survey_retried_s, survey_wait_s; /* Only the tick uses these. */
	atomic_int_fast64_t requested_until_s;
};
