/* pack: a version's image (manifest/erofs.h), as the cold tier holds it. docs/formats.md has the format.
 *
 * The image is stored in parts. A record in the catalog has their cold versions and a checksum for each
 * block, and publishing it is what packs the version. A node keeps the record and the image's metadata as
 * local files. It derives the metadata itself, and never reads it from the parts.
 *
 * Ownership  A pack belongs to its version, and once that has one it keeps it.
 * Locking    Calls with an `err` may wait for the cold tier.
 */
#pragma once

#include "engine/core/engine.h"
#include "manifest/erofs.h"

#define PACK_FOLDER STORE_PRIVATE "packs/"
/* In the catalog, this and the pack's name. */
#define PACK_RECORD_PREFIX "pack-"
#define PACK_PART_BYTES (32 * CHUNK_BYTES)
/* Of the local files, after the stem of the version's manifest. */
#define PACK_RECORD_SUFFIX ".pack"
#define PACK_DRAFT_SUFFIX ".draft"
#define PACK_METADATA_SUFFIX ".erofs"

struct pack_name {
	char text[VERSION_HEADER_NAME_BYTES + 1 + 32];
};

struct pack {
	struct pack_name name;
	struct erofs_layout layout;
	uint64_t block_bytes; /* What one checksum covers. */
	int record_fd, metadata_fd;
};

struct pack_name pack_name(const struct version_header *header);
/* The folder of its parts, with the final slash. The caller frees it. */
char *pack_key(const struct pack_name *name);

/* Derives the metadata, and opens a draft of the record: the one that an earlier try left, if any. */
int pack_begin(const char *stem, struct erofs_writing writing, struct pack **ret, struct error *err);
/* Opens what an earlier worker left. NULL unless that is whole. */
struct pack *pack_reopen(const char *stem, const struct version_header *header);
void pack_free(struct pack *pack);
static inline void pack_free_scoped(struct pack *const *pack)
{
	pack_free(*pack);
}
#define AUTO_PACK AUTO(pack_free_scoped)

/* Makes the draft a record that can be published, of *ret_bytes. */
int pack_seal(const struct pack *pack, uint64_t *ret_bytes, struct error *err);
/* Fills the draft from the published record. */
int pack_download(struct engine *engine, const struct pack *pack, const struct object *record,
		  struct error *err);
/* Makes the draft the local record, durably. */
int pack_keep(const struct pack *pack, const char *stem, struct error *err);

static inline uint64_t pack_parts(const struct pack *pack)
{
	return (pack->layout.image_bytes + PACK_PART_BYTES - 1) / PACK_PART_BYTES;
}

static inline size_t pack_part_bytes(const struct pack *pack, uint64_t part)
{
	return MIN(PACK_PART_BYTES, pack->layout.image_bytes - part * PACK_PART_BYTES);
}

/* A part is named after its number and its checksums, so whoever makes it makes the same object. */
struct part_key {
	char text[sizeof(PACK_FOLDER) + sizeof(struct pack_name) + 32];
};
int pack_part_key(const struct pack *pack, uint64_t part, struct part_key *ret, struct error *err);
/* These two put a part's checksums and its cold version in the local record. */
int pack_note_bytes(const struct pack *pack, uint64_t part, const char *data, struct error *err);
int pack_note_stored(const struct pack *pack, uint64_t part, const char *cold_version, struct error *err);
/* Durably takes the checksums from `offset_bytes` on, where a part begins, out of a draft. */
int pack_forget_from(const struct pack *pack, uint64_t offset_bytes, struct error *err);

/* Any range of the image, verified (I5). An outage is waited out from `since_ns`. */
int pack_read(struct engine *engine, const struct pack *pack, uint64_t offset_bytes, char *data, size_t bytes,
	      int64_t since_ns, struct error *err);
/* The same range as it is stored, metadata and all, unverified. -ENOENT if a part is missing. */
int pack_read_stored(struct engine *engine, const struct pack *pack, uint64_t offset_bytes, char *data,
		     size_t bytes, int64_t since_ns, struct error *err);
/* For whole blocks. -EBADMSG unless they match their checksums. */
int pack_check(const struct pack *pack, uint64_t offset_bytes, const char *data, size_t bytes,
	       struct error *err);
/* For bytes that came another way: gives them this node's metadata, and checks them. */
int pack_accept(const struct pack *pack, uint64_t offset_bytes, char *data, size_t bytes, struct error *err);
