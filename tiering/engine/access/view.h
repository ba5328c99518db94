/* view: has a call wait for the cold tier where the index's answer would be too old (I11).
 *
 * The kernel keeps files' names and attributes until it is told of a change, but a directory's attributes
 * only for a lease. It needs those for every path through the directory, so no use goes unnoticed for long.
 *
 * A call that returns int gives 0 to go on with the index's answer, or PARKED, at most once for a request.
 */
#pragma once

#include "engine/call.h"
#include "engine/change.h"
#include "engine/description.h"

/* Before a lookup reads the index. */
int view_lookup(struct call *call, uint64_t parent, const char *name);
/* The index lacks the name. Sets for how long the kernel may believe that. */
int view_absent(struct call *call, uint64_t parent, const char *name, struct description *ret);
/* Before the kernel is given a directory's attributes, and so a new lease. */
int view_renew(struct call *call, uint64_t ino);
/* Sets *ret_changed if the kernel's own listing may be out of date. */
int view_open_directory(struct call *call, uint64_t ino, bool *ret_changed);
int view_list(struct call *call, uint64_t ino, uint64_t after);
/* -ESTALE if the file has been replaced outside, which has the kernel look its name up again. */
int view_open(struct call *call, uint64_t ino, bool writes);
/* The same if it has just grown outside, as the kernel would append at the size that it had before. */
int view_append(struct call *call, uint64_t ino);

/* These take in what other nodes have flushed, so that only a real race is a conflict. */
int view_create(struct call *call, uint64_t parent, const char *name);
int view_rename(struct call *call, const struct renaming *renaming);
/* A name has been made here. */
void view_note_name(struct call *call, uint64_t parent);
