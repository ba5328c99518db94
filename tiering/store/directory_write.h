/* directory_write: put and copy in the directory store. */
#pragma once

#include "directory.h"

int directory_put(struct store *store, const struct store_change *asked, const struct store_source *source,
		  struct object *ret, struct error *err);
int directory_copy(struct store *store, const struct store_change *asked, const char *from_key,
		   const struct object *from, bool moving, struct object *ret, struct error *err);
