/* readahead: how much the kernel reads ahead of a served file's reader, and around each of its page faults.
 *
 * Much is best for a copy on flash. For a file that is being fetched, each fault would fetch that much, and
 * the engine has a window of its own. There is one setting for the mount, but a handle keeps what it was as
 * the open returned; so it is changed just before. Only root may, and other mounts stay narrow. Any thread
 * may call.
 */
#pragma once

#include "filesystem.h"

#include <sys/types.h>

/* Call once INIT has been answered, which can only lower it. */
void readahead_widen(dev_t filesystem);
/* Call before answering the open of a file that is not passed through. */
void readahead_prepare_open(struct filesystem *fs);
