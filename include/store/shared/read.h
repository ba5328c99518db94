/* read: reading a range through the shared tier. */
#pragma once

#include "store/shared.h"

/* Fills the range. Unless it is staging, it fails only as `read_cold` does. */
int shared_read(struct shared *shared, const struct shared_range *range, struct error *err);
