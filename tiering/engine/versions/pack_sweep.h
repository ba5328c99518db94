/* pack_sweep: freeing the packs of versions that are gone. */
#pragma once

#include "engine/progress.h"
#include "pack.h"

/* Counts what it removes in progress->removed and ->bytes. */
int pack_sweep(struct engine *engine, struct progress *progress, struct error *err);
/* Removes the record of that name, if the view has one. */
int pack_sweep_record(struct engine *engine, const char *name, struct error *err);
