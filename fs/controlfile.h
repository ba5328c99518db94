/* controlfile: the worker's side of protocol.h's control file. A handle is one end of a socket pair, whose
 * other end control.h serves like any client. So no FUSE thread waits for a command (I6), and the last close
 * hangs up. A new worker knows none of the old handles, and their clients start again. */
#pragma once

#include "request.h"

void controlfile_open(struct filesystem *fs);
/* Call once no more requests come. */
void controlfile_close(struct filesystem *fs);

/* Takes any request whose inode has CONTROLFILE_BIT. The result is for pseudofile_end(). */
int controlfile_run(struct request *request);
