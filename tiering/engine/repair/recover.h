/* recover: at mount, making the index agree with tiers that were wiped, lost their caches, or outlived it. */
#pragma once

#include "engine/core/engine.h"

/* Forgets every copy on a drive that is gone. Its unflushed files go back to what the cold tier has. */
int recover_lost_drive(struct drive *drive, struct error *err);
/* Drops or sets aside every copy that was not known to be on disk. */
int recover_power_loss(struct engine *engine, struct error *err);
/* At a clean stop, once the tiers are synced: what is unflushed is now on disk. */
int recover_note_synced(struct engine *engine, struct error *err);
