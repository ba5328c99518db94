/* directory_attributes: gives a file in the directory store its owner, mode, mtime and write id. */
#pragma once

#include "directory.h"

/* `name` is "" to mean `fd` itself. An owner that we may not give is no failure. */
int directory_set_owner(struct directory *directory, int fd, const char *name,
			const struct attributes *attributes);
/* Gives an open file or directory the change's attributes and write id, and describes it. */
int directory_set_attributes(struct directory *directory, int fd, const struct store_change *change,
			     struct object *ret);
/* The same for a file, which it also syncs. */
int directory_finish_file(struct directory *directory, int fd, const struct store_change *change,
			  struct object *ret, struct error *err);
