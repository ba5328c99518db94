/* device: the kernel's figures for the block device under a directory. They include passthrough I/O, and
 * everything else that uses the device. */
#pragma once

#include "base/json.h"

/* NULL unless the directory is on one block device. Does not wait for that device. */
json_t *device_describe(int directory_fd);
