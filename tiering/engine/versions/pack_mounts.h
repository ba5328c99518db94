/* pack_mounts: which packed versions the kernel should serve, and whether it does. fs/ makes the mounts. */
#pragma once

#include "version.h"

/* As engine_packs_wanted() and engine_pack_note_mount(). */
GArray *pack_mounts_wanted(struct engine *engine);
void pack_mounts_note(struct engine *engine, uint64_t slot, const char *why_not);
/* Such a directory must not be removed: no path would lead to the mount, so it could not be unmounted. */
bool pack_mounts_any_in(struct engine *engine, uint64_t directory);

/* Call before a request is made. Unless `awaits_staging`, its job starts at once. */
void pack_mounts_expect(struct version *version, bool awaits_staging);
/* Around a staging that somebody waits for. */
void pack_mounts_begin_staging(struct version *version);
void pack_mounts_end_staging(struct version *version);
bool pack_mounts_awaits_staging(const struct version *version);
/* Returns once the mounts agree with the requests. Needs no lock. */
void pack_mounts_update(struct engine *engine);

/* Why FUSE serves the version, or NULL if the kernel does. The caller frees it. */
char *pack_mounts_explain(struct engine *engine, struct version *version);
