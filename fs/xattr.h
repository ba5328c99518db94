/* xattr: extended attributes, and the queries that look like them. */
#pragma once

#include "operations.h"

OPERATION(getxattr);
OPERATION(setxattr);
OPERATION(listxattr);
OPERATION(removexattr);
