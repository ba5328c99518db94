/* lookup: finding a name in a directory. */
#pragma once

#include "engine/call.h"
#include "engine/description.h"

int lookup_live(struct call *call, uint64_t parent, const char *name, struct description *ret);
int lookup_in_version(struct call *call, uint64_t parent, const char *name, struct description *ret);
