/* planfile: the worker's side of protocol.h's plan file. It has no record in the index: its inode number is
 * its directory's with one more bit, and a handle is the id of a plan. */
#pragma once

#include "engine/description.h"
#include "request.h"

#define PLANFILE_BIT (UINT64_C(1) << 62)

/* What a lookup of PROTOCOL_PLAN_NAME finds. */
struct description planfile_describe(uint64_t directory);
/* Answers any request whose inode has PLANFILE_BIT. */
void planfile_serve(struct request *request);
