/* stat: what a store key holds, by whichever tool's convention. It agrees with list.c. */
#pragma once

#include "s3.h"

int s3_stat(struct store *store, const char *key, struct object *ret, struct store_details *ret_details,
	    struct error *err);
