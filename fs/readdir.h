/* readdir: reading directories. An entry's cookie is its offset. */
#pragma once

#include "operations.h"

OPERATION(opendir);
OPERATION(readdir);
OPERATION(readdirplus);
OPERATION(fsyncdir);
