/* catalog_state: the insides of the catalog.
 *
 * Private to  versions/
 */
#pragma once

#include <glib.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

struct catalog {
	char *path;
	pthread_mutex_t syncing; /* Held across listing the catalog or changing it. */
	pthread_mutex_t loading; /* Held across loading a manifest. Taken after `syncing`. */
	pthread_mutex_t requesting, saving, tidying;

	pthread_mutex_t lock;
	GHashTable *listed; /* By name. */
	GPtrArray *loaded;
	int64_t view_ns;  /* When the listing began; 0 if there has been none. */
	uint64_t changes; /* Rises whenever `listed` changes. */
	atomic_int_fast64_t requested_until_s;
};
