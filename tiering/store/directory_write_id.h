/* directory_write_id: the id of the change that made a file, kept in an extended attribute. */
#pragma once

#include "directory.h"

/* Best effort. Call it once the file's size and mtime are final. */
void directory_write_id_set(struct directory *directory, int fd, const char *key, const char *write_id);
/* Leaves `ret` as it is unless the file has an id for this key and version. */
void directory_write_id_read(int fd, const char *key, const struct object *object, char ret[WRITE_ID_BYTES]);
