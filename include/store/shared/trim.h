/* trim: keeping the shared tier to its capacity, with no coordinator. */
#pragma once

#include "store/shared.h"

/* The most that is sure to stay, once stored. */
uint64_t shared_kept_bytes(const struct shared *shared);
