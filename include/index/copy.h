/* copy: writing an open index out row by row. */
#pragma once

#include "index/index.h"

/* Makes a durable copy, even of an index whose files were deleted. Needs a transaction. */
int index_copy(struct index *index, const char *path, struct error *err);
