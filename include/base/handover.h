/* handover: what a worker must know of the disks as the mount's earlier workers had them. All zero at first.
 *
 * With it, a restart carries on without a disk that is away, rather than refuse it or take an empty mount
 * point for it.
 */
#pragma once

#include "base/config.h"

#include <stdatomic.h>

struct cold_handover {
	uint64_t device, ino; /* A cold directory's; ino is 0 until one has been opened. */
	bool read_only;
};

struct drive_handover {
	uint64_t mount_id;
	atomic_bool failing;
};

struct handover {
	bool resumed; /* An earlier worker has opened the tiers. */
	/* The kernel has never been told to stop reporting closes. This lies where the release had padding.
	 */
	atomic_bool hears_closes;
	struct cold_handover cold;
	struct drive_handover drives[LOCAL_TIERS];
};

/* For the higher numbers. It is apart, as an older supervisor's memory has no room for it, nor any use. */
struct further_handover {
	struct drive_handover drives[DRIVES_MAX - LOCAL_TIERS];
};
