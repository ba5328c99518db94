/* remove: deletes, one by one or in batches. */
#pragma once

#include "s3.h"

void s3_remove(struct store *store, struct store_removal *removals, size_t count, struct error *err);
