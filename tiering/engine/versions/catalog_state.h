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
	struct lock requesting, saving, tidying;

	struct lock lock;
	GHashTable *listed; /* By name. */
	GPtrArray *loaded;
	int64_t view_ns;  /* When the listing began; 0 if there has been none. */
	uint64_t changes; /* Rises whenever `listed` changes. */
	atomic_int_fast64_t requested_until_s;
};
