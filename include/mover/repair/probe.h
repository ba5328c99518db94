/* probe: a thread for each local tier, which finds out when it fails and brings it back when it recovers. */
#pragma once

#include "mover/reading/files.h"

/* At a restart, for a tier whose directory is not as it was: it starts as failing, and every call on it fails
 * until it is back. */
void probe_leave_away(struct tiers *tiers, enum tier tier);

void probe_start(struct tiers *tiers);
/* Waits for a probe that has stalled. */
void probe_stop(struct tiers *tiers);

/* Forgets the file's copy, if it is clean and on a tier that fails its probes. Needs the file's lock. */
void probe_avoid_copy(struct file *file);

/* ---- Between probe.c and revive.c ---- */

/* Reaches the disk, and finds a filesystem that is frozen or read-only, all without writing. */
int probe_look(const struct local *local);
/* Takes what is at the tier's path now as its directory, if that is ours, or is ours wiped. */
int revive_directory(struct tiers *tiers, enum tier tier, struct error *err);
/* Forgets clean copies that the failure may have torn; with `swapped`, also those that are gone. */
int revive_copies(struct tiers *tiers, enum tier tier, bool swapped);
/* The index was deleted while open: writes it out again, and has the worker replaced. */
void revive_index(struct tiers *tiers);
