/* config_drives: how a tier's capacity falls to its drives. */
#pragma once

#include "base/config.h"

/* The filesystem that a drive is on. */
struct config_disk {
	uint64_t device, bytes; /* With no bytes, the drive gets no capacity. */
};

/* Each drive's capacity, in the order of the paths. A filesystem that several are on counts once. */
void config_capacities(const struct config_local *local, const struct config_disk disks[TIER_DRIVES_MAX],
		       uint64_t ret_bytes[TIER_DRIVES_MAX]);
