/* handle: opening and closing regular files. */
#pragma once

#include "operations.h"

OPERATION(open);
OPERATION(create);
OPERATION(flush);
OPERATION(release);
