/* directory_lineage: which earlier versions of a file had the same bytes.
 *
 * A chmod or a touch gives a file a new version, and to other nodes looks much like a rewrite. So the node
 * that makes one leaves a note in an extended attribute: "1 CTIME_US STEM FIRST_VERSION ... LAST_VERSION".
 * Any later change to the file moves its ctime on, and so voids the note.
 */
#pragma once

#include "directory.h"

/* Fills in the lineage of `ret`. */
void directory_lineage_read(struct directory *directory, int fd, struct store_details *ret);
/* Notes that the lineage of `earlier`, and then `version`, had the bytes that are there now. It has to be the
 * last change to the file, and may fail unnoticed. */
void directory_lineage_write(struct directory *directory, int fd, const struct store_details *earlier,
			     const char *version);
