/* io: what the daemon does for open files: everything for those it serves, and the rest for passthrough ones.
 */
#pragma once

#include "operations.h"

#include <fcntl.h>

OPERATION(read);
OPERATION(write);
OPERATION(fsync);
OPERATION(fallocate);
OPERATION(lseek);
OPERATION(ioctl);
