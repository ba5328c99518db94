/* copy_check: makes sure of a local copy before it is served, and gives up one that is bad (I5).
 *
 * Locking  These need the file's lock.
 */
#pragma once

#include "engine/files/file.h"

int file_load(struct file *file, struct content *ret, struct error *err);
/* Gives up a copy that cannot be read, so that the file is fetched again. */
int file_lose_copy(struct file *file, int cause, struct error *err);
/* For the first handle: checks a plain copy (I5), and has it passed through if that can be. */
int file_prepare_copy(struct file *file, bool for_version, struct error *err);
/* Opens a compressed copy, and reads its table unless the file has that. */
int file_open_frames(struct file *file);
/* For the first handle: checks a compressed copy (I5). */
int file_prepare_frames(struct file *file, struct error *err);
/* Forgets the file's copy, if it is clean and on a tier that fails its probes. */
void file_avoid_failing_copy(struct file *file);
