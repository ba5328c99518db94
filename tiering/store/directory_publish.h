/* directory_publish: the steps that change what a name holds. */
#pragma once

#include "directory_stage.h"

/* -ESTALE unless the place holds `expected`, or is free when that is NULL. */
int place_expect(struct directory *directory, const struct place *place, const struct object *expected,
		 struct error *err);

/* Moves the staged file, which is `ours`, into place durably. That gives `ours` a new version. */
int stage_publish(struct stage *stage, const struct place *place, struct object *ours,
		  const struct object *expected, struct error *err);
void directory_remove(struct store *store, struct store_removal *removals, size_t count, struct error *err);
