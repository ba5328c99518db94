/* rename: one transaction, however large the tree. The cold tier follows later. */
#pragma once

#include "engine/call.h"
#include "engine/change.h"

int rename_run(struct call *call, const struct renaming *renaming);
