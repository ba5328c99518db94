/* version_source: the file of the index that has the bytes of a version's file.
 *
 * That is the live file at the same path, for as long as it is unchanged, so the two share a copy and heat.
 * Otherwise it is a hidden file: one in no directory, which is never written. All the files of a packed
 * version have one source, the hidden file that is its image.
 */
#pragma once

#include "engine/core/engine.h"
#include "version.h"

/* No inode has this number. Its entries are the hidden files, each named after its kept object. */
#define HIDDEN_FILES_PARENT 2

static inline bool version_source_is_image(const struct content *content)
{
	return g_str_has_prefix(content->cold_key, PACK_FOLDER);
}

/* The image of a version whose pack is loaded, as if it were a file of that version. */
void version_source_describe_image(const struct version *version, struct manifest_entry *ret);
/* Where the bytes of the file with that number begin in its source. */
int version_source_offset(const struct version *version, const struct content *source, uint64_t number,
			  uint64_t *ret_bytes);
/* Reads an image from the cold tier, as pack_read() does. */
int version_source_read_image(struct engine *engine, const char *key, uint64_t offset_bytes, char *data,
			      size_t bytes, int64_t since_ns, struct error *err);
/* For bytes of an image that came from the shared tier, which is not trusted with them. */
int version_source_accept_image(struct engine *engine, const char *key, uint64_t offset_bytes, char *data,
				size_t bytes, int64_t since_ns, struct error *err);

enum source_choice {
	SOURCE_EXISTING, /* -ENOENT if there is none. */
	SOURCE_ANY,
	SOURCE_HIDDEN,
};
/* `entry` may be NULL if the version's pack is loaded. */
int version_source_find(struct engine *engine, const struct version *version,
			const struct manifest_entry *entry, enum source_choice choice, struct content *ret,
			struct error *err);
/* Whether this node has learnt that an entry's mode and owner are a wrong guess. If so, gives the true ones.
 */
bool version_source_corrects(struct engine *engine, const struct version *version,
			     const struct manifest_entry *entry, struct attributes *ret);
/* What to call a hidden file in a message; NULL for any other. The caller frees it. */
char *version_source_name(struct engine *engine, uint64_t ino);
/* The key and cold version that a content's bytes go by in manifests. False if it is of no version. */
bool version_source_origin(struct engine *engine, const struct content *content, char **ret_key,
			   char **ret_cold_version);
/* For a content whose cold object is changed or gone. Returns 0 unless it is a hidden file's, and then 1 if
 * its bytes were found elsewhere, or a failure that names the file. OUTDATED if a pack that may have them
 * has come to light since the read was asked for. */
int version_source_relocate(struct engine *engine, const struct content *content, int64_t since_ns,
			    struct error *err);
/* Drops the hidden files that no version needs, in the background. */
void hidden_files_tidy_soon(struct engine *engine);
