/* reattach: taking a disk back into use under a live mount. */
#pragma once

#include "engine/core/engine.h"

/* Reaches the disk, and finds a filesystem that is frozen or read-only, all without writing. */
int reattach_look(const struct local *local);

/* Takes what is at the drive's path now as its directory, if that is ours, or is ours wiped. */
int reattach_directory(struct drive *drive, struct error *err);

/* Forgets clean copies that the failure may have torn; with `swapped`, also those that are gone. */
int reattach_copies(struct drive *drive, bool swapped);

/* The index was deleted while open: writes it out again, and has the worker replaced. */
void reattach_index(struct engine *engine);
