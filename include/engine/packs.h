/* packs: the packed versions that the kernel should serve. Nothing here waits for a disk. */
#pragma once

#include "engine/wanted_pack.h"

#include <glib.h>

struct engine;

/* Of struct wanted_pack: those that are requested. One that is being staged for somebody who waits is left
 * out until that ends, unless it is mounted already, since only an image that is whole at open is passed
 * through.
 */
GArray *engine_packs_wanted(struct engine *engine);
/* NULL says that the kernel serves it, and anything else why it does not. */
void engine_pack_note_mount(struct engine *engine, uint64_t slot, const char *why_not);
