/* image_keeper: has the kernel serve the packed versions that are requested, and no others.
 *
 * The kernel's table of mounts is the only record, so a new worker has nothing to inherit. A mount only makes
 * things faster: whenever it is missing, FUSE serves the same files.
 */
#pragma once

#include "filesystem.h"

void image_keeper_open(struct filesystem *fs);
/* Call once requests are being taken, and image_keeper_stop() before that ends. */
void image_keeper_start(struct filesystem *fs);
void image_keeper_stop(struct filesystem *fs);
void image_keeper_close(struct filesystem *fs);

/* The engine's hook, with the filesystem as `arg`. Returns once the mounts agree with what is requested. */
void image_keeper_update(void *arg);
