/* drive_setup: the steps that attach.h and reattach.h share. */
#pragma once

#include "engine/core/engine.h"
#include "engine/core/marker.h"

/* For a drive whose directory cannot be had: it starts as failing, and every call on it
 * fails until it is back. */
void drive_setup_leave_away(struct drive *drive, const char *why);

/* Fills in all of a drive's marker but its instance. */
void drive_setup_fill_marker(struct drive *drive, const struct meta *meta, struct marker *marker);

/* Notes the size and the mount of a drive's directory, which is open. */
int drive_setup_measure(struct drive *drive, struct error *err);
