/* erofs: a version laid out as one uncompressed EROFS image. docs/formats.md has the layout.
 *
 * The metadata comes first, and then each file's bytes, padded with zeros to whole blocks, in the manifest's
 * order. The metadata depends only on the manifest's paths, attributes, sizes and symlink targets, and on the
 * version's id. Every node derives it anew and checks it against the stored checksums, so a change to a
 * single byte of it needs a new format of pack.
 */
#pragma once

#include "manifest/version_header.h"

#define EROFS_BLOCK_BYTES 4096

struct erofs_layout {
	uint64_t metadata_bytes, image_bytes;
	bool has_acls;
};

struct erofs_writing {
	const struct version_header *header;
	const struct manifest *manifest;
	int fd; /* An empty file, which takes the metadata. */
	/* Called for each entry. False gives up with -ECANCELED. */
	bool (*proceed)(void *arg);
	void *arg;
};

/* -EFBIG if the image would be larger than the format allows. */
int erofs_write(const struct erofs_writing *writing, struct erofs_layout *ret, struct error *err);

/* Where the bytes of a regular file begin in the image, given the metadata and its number in the manifest. */
int erofs_find_file(int fd, uint64_t number, uint64_t *ret_offset_bytes);

static inline uint64_t erofs_padded_bytes(uint64_t bytes)
{
	return (bytes + EROFS_BLOCK_BYTES - 1) / EROFS_BLOCK_BYTES * EROFS_BLOCK_BYTES;
}
