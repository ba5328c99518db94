/* entry: the engine's descriptions of inodes, as the kernel takes them. */
#pragma once

#include "engine/description.h"

#include <fuse_lowlevel.h>

struct fuse_entry_param entry_from(const struct description *description);
/* These end an operation whose call gave `result`, with the description if that is 0. */
void entry_reply(fuse_req_t req, int result, const struct description *description);
void entry_reply_attributes(fuse_req_t req, int result, const struct description *description);
