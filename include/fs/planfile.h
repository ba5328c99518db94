/* planfile: the worker's side of protocol.h's plan file. It has no record in the index: its inode number is
 * its directory's with one more bit, and a handle is the id of a plan. */
#pragma once

#include "fs/request.h"

#define PLANFILE_BIT (UINT64_C(1) << 62)

/* Replies to a lookup of PROTOCOL_PLAN_NAME. */
int planfile_reply_entry(struct request *request, uint64_t directory);
/* Answers any request whose inode has PLANFILE_BIT. */
void planfile_serve(struct request *request);
