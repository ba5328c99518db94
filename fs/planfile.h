/* planfile: the worker's side of protocol.h's plan file. A handle is the id of a plan. */
#pragma once

#include "request.h"

/* Takes any request whose inode has PLANFILE_BIT. The result is for pseudofile_end(). */
int planfile_run(struct request *request);
