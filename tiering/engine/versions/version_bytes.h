/* version_bytes: reading a version's file straight from the cold tier, for a command. These block. */
#pragma once

#include "engine/core/engine.h"
#include "version.h"

/* Finds the object that has the bytes of a file which is not packed: its own key, or a kept one. -ENOENT if
 * neither has. The caller frees the key. */
int version_bytes_locate(struct engine *engine, const char *key, const struct manifest_entry *entry,
			 struct object *ret, char **ret_key, struct error *err);

/* From the version's pack, if that is loaded. -ENOENT if the bytes are gone, and -EPERM if they disprove the
 * entry. */
int version_bytes_read(struct engine *engine, const struct version *version, uint64_t number,
		       uint64_t offset_bytes, char *data, size_t bytes, struct error *err);
