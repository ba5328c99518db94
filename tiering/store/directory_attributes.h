/* directory_attributes: the owner, mode, ACLs, mtime and extended attributes of a directory store's files. */
#pragma once

#include "directory.h"

/* Like directory_look(), with the ACLs. Below, `name` is "" to mean `fd` itself. */
int directory_describe(struct directory *directory, int fd, const char *name, struct object *ret);
/* Whether the filesystem is known to hold none. */
bool directory_lacks_acls(int fd);

/* An owner that we may not give is no failure. */
int directory_set_owner(struct directory *directory, int fd, const char *name,
			const struct attributes *attributes);
/* Gives an open file or directory the change's attributes and write id, and describes it. */
int directory_set_attributes(struct directory *directory, int fd, const struct store_change *change,
			     struct object *ret);
/* The same for a file, which it also syncs. */
int directory_finish_file(struct directory *directory, int fd, const struct store_change *change,
			  struct object *ret, struct error *err);
/* Gives a staged file the extended attributes of the one that it succeeds, as far as we may set them. */
int directory_carry_xattrs(int from_fd, int to_fd, bool same_bytes);
