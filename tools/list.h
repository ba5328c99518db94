/* list: paths from standard input. */
#pragma once

#include "command.h"

#define LIST_NULL_OPTION(flag) \
	{ \
		"null", '0', 0, G_OPTION_ARG_NONE, (flag), \
			"Paths on standard input end with NUL, as from find -print0", NULL \
	}

/* Gives each path to `visit`. Any exit status but 0 from that ends the list, and is returned. */
int list_read(bool null, int (*visit)(void *arg, long line, const char *path), void *arg);
/* Replaces an operand of - with the paths on standard input. Returns the exit status. */
int list_expand(char ***paths, bool null);
