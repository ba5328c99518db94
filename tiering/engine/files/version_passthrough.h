/* version_passthrough: a copy is passed through to its live file or to versions, never to both at once. A
 * passthrough handle or mapping cannot be moved, so a live writer could not otherwise be kept from a
 * version's readers.
 *
 * Whichever side comes while the other is using it is served by the daemon. These need the file's lock.
 */
#pragma once

#include "file.h"

/* For the first handle on a plain copy: turns it over to that handle's side, unless it is still mapped. */
int version_passthrough_turn(struct file *file, bool to_versions, struct error *err);
/* A backing id of the caller's own, or 0 unless the copy is for versions. */
int version_passthrough_attach(struct file *file);
