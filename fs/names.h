/* names: finding, making, removing and changing names. */
#pragma once

#include "operations.h"

#include <sys/stat.h>

OPERATION(lookup);
OPERATION(forget);
OPERATION(mknod);
OPERATION(mkdir);
OPERATION(symlink);
OPERATION(link);
OPERATION(unlink);
OPERATION(rmdir);
OPERATION(rename);
