/* relocation: how `tierfs relocate` is to judge a copy of the cold tier. */
#pragma once

#include <stdbool.h>

struct relocation {
	bool quick; /* Take equal size and mtime for equal bytes. */
	bool force; /* Take what is missing or differs as changed outside. */
};
