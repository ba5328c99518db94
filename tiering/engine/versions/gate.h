/* gate: keeping a version behind the private directory that its tree was in (I10).
 *
 * A version is found by its path, and has no modes from above its root. So once that directory is renamed or
 * removed, whoever made another of its name could read the version.
 */
#pragma once

#include "engine/core/engine.h"
#include "manifest/version_header.h"

/* Fills in the header's gate, from the live directories above its dataset. */
void gate_record(struct engine *engine, struct version_header *header);
/* False if another user may have put a directory in the gate's place. */
bool gate_holds(struct engine *engine, const struct version_header *header);
