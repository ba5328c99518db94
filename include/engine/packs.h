/* packs: the packed versions that the kernel should serve. */
#pragma once

#include "base/error.h"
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
/* Has the kernel look up a wanted_pack's path again. That also unmounts whatever is there. */
int engine_pack_forget_name(struct engine *engine, const char *path, struct error *err);
