/* timeout: turns a network filesystem that has stopped answering into an unreachable store.
 *
 * A hard NFS mount gives no error: its calls wait for ever. So each call to such a directory runs on another
 * thread, with its own copy of the arguments, and the caller may abandon it. Callbacks still run on the
 * caller's thread.
 *
 * A slow call proves nothing. The store has stalled once a statfs has had no answer for stall_timeout. Then
 * new calls fail at once with -EHOSTUNREACH, and reads are abandoned. A change is abandoned only after the
 * outage as well, since a busy server would otherwise never get a large upload. An abandoned change may yet
 * take effect, like one whose reply was lost, so the store stays stalled until all such calls have returned.
 *
 * Locking  Any thread may call.
 */
#pragma once

#include "directory.h"

/* -EHOSTUNREACH while the store is stalled. Does no I/O. */
int timeout_check_stalled(struct store *store, struct error *err);
bool timeout_any_abandoned(void);
