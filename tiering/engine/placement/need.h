/* need: what a newcomer to a tier needs, and what entitles it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct need {
	uint64_t bytes;
	double next_read_s;        /* It displaces only residents that are clearly colder... */
	bool forced;               /* ...unless it was asked for, or is being written: then the coldest go. */
	bool uses_headroom;        /* It may use the room kept for writers. */
	bool for_write;            /* A writer waits for it, so it does too, and does not yield to readers. */
	bool hurried;              /* Victims are dropped, as there is no time to move them to warm. */
	uint64_t spare_from_stamp; /* Unless 0, copies stamped since are never victims. */
	uint64_t ino;              /* Unless 0, the file, whose rules and pin then apply (constraints.h). */
	bool unpaced;              /* It moves out of a writer's way, so it neither yields nor is limited. */
	struct drive *drive;       /* Unless NULL, no other of the tier's drives will do. */
	bool for_chunk; /* It is one chunk that asks by its own heat, and may displace others of its file. */
};
