/* list: a directory's entries. */
#pragma once

#include "s3.h"

int s3_list(struct store *store, const char *directory_key, store_page_fn *give, void *arg,
	    struct object *ret_marker, struct error *err);
