/* attributes: what stat, readlink and statfs show, and changing it. */
#pragma once

#include "operations.h"

OPERATION(getattr);
OPERATION(setattr);
OPERATION(readlink);
OPERATION(statfs);
