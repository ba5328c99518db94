/* version_source: the file of the index that has the bytes of a version's file.
 *
 * That is the live file at the same path, for as long as it is unchanged, so the two share a copy and heat.
 * Otherwise it is a hidden file: one in no directory, which is never written.
 */
#pragma once

#include "engine/core/engine.h"
#include "version.h"

/* No inode has this number. Its entries are the hidden files, each named after its kept object. */
#define HIDDEN_FILES_PARENT 2

enum source_choice {
	SOURCE_EXISTING, /* -ENOENT if there is none. */
	SOURCE_ANY,
	SOURCE_HIDDEN,
};
int version_source_find(struct engine *engine, const struct version *version,
			const struct manifest_entry *entry, enum source_choice choice, struct content *ret,
			struct error *err);
/* The key and cold version that a content's bytes go by in manifests. False if it is of no version. */
bool version_source_origin(struct engine *engine, const struct content *content, char **ret_key,
			   char **ret_cold_version);
/* For a content whose cold object is changed or gone. Returns 0 unless it is a hidden file's, and then 1 if
 * its bytes were found elsewhere, or a failure that names the file. */
int version_source_relocate(struct engine *engine, const struct content *content, struct error *err);
/* Drops the hidden files that no version needs, in the background. */
void hidden_files_tidy_soon(struct engine *engine);
