/* device: the kernel's figures for the block device under a directory. They include passthrough I/O, and
 * everything else that uses the device. */
#pragma once

#include "base/json.h"

/* NULL unless the directory is on one block device. Does not wait for that device. */
json_t *device_describe(int directory_fd);

/* The devices in the `device` fields of an array's objects, as one: the sum of their bytes, and the mean of
 * their busy times. Each counts once. NULL if there is none. */
json_t *device_combine(const json_t *holders);
