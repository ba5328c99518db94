#include "base/config_drives.h"

#include <glib.h>

/* The default, which several directories on one filesystem exceed only if one of them asks for more. */
#define DISK_SHARE 0.9

static bool disks_are_one(const struct config_disk *one, const struct config_disk *other)
{
	return one->bytes && other->bytes && one->device == other->device;
}

/* Divides one size in proportion to the disks. */
static void capacities_divide(const struct config_local *local, const struct config_disk *disks,
			      uint64_t *ret_bytes)
{
	double weights[TIER_DRIVES_MAX], left_weight = 0;
	unsigned last = 0;
	for (unsigned i = 0; i < local->drives; i++) {
		unsigned sharers = 0;
		for (unsigned other = 0; other < local->drives; other++)
			sharers += disks_are_one(&disks[i], &disks[other]);
		weights[i] = sharers ? (double)disks[i].bytes / sharers : 0;
		left_weight += weights[i];
		last = sharers ? i : last;
	}
	uint64_t left_bytes = local->capacities[0].bytes;
	for (unsigned i = 0; i < local->drives; i++) {
		if (!disks[i].bytes)
			continue;
		ret_bytes[i] = i == last ? left_bytes
					 : MIN(left_bytes,
					       (uint64_t)((double)left_bytes * (weights[i] / left_weight)));
		left_bytes -= ret_bytes[i];
		left_weight -= weights[i];
	}
}

void config_capacities(const struct config_local *local, const struct config_disk disks[TIER_DRIVES_MAX],
		       uint64_t ret_bytes[TIER_DRIVES_MAX])
{
	uint64_t asked_bytes[TIER_DRIVES_MAX] = {0};
	bool each = local->capacity_count > 1;
	if (!each && local->capacities[0].percent <= 0)
		capacities_divide(local, disks, asked_bytes);
	else
		for (unsigned i = 0; i < local->drives; i++)
			if (disks[i].bytes)
				asked_bytes[i] =
					units_amount_bytes(local->capacities[each ? i : 0], disks[i].bytes);

	for (unsigned i = 0; i < local->drives; i++) {
		double sum_bytes = 0, most_bytes = DISK_SHARE * (double)disks[i].bytes;
		for (unsigned other = 0; other < local->drives; other++) {
			if (!disks_are_one(&disks[i], &disks[other]))
				continue;
			sum_bytes += (double)asked_bytes[other];
			most_bytes = MAX(most_bytes, (double)asked_bytes[other]);
		}
		/* One share for all is of the disk, however many directories are on it. */
		if (!each && local->capacities[0].percent > 0)
			most_bytes = (double)asked_bytes[i];
		ret_bytes[i] = sum_bytes > most_bytes
				       ? (uint64_t)((double)asked_bytes[i] * (most_bytes / sum_bytes))
				       : asked_bytes[i];
	}
}
