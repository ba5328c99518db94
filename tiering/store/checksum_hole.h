/* checksum_hole: the checksum of a hole, without hashing its zeros byte by byte. */
#pragma once

#include "base/object.h"

/* A run of this many chunks, from a multiple of it, is worked out once in a process. */
#define HOLE_RUN_CHUNKS 1024

/* What checksum_add() gives for `count` whole chunks of zeros, from the chunk numbered `first`. */
struct checksum checksum_hole(uint64_t first, uint64_t count);
