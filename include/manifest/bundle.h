/* bundle: a version as one zstd tar, for sites with no network. docs/formats.md gives the format.
 *
 * Both directions make one pass, and keep their lists in temporary files.
 */
#pragma once

#include "manifest/version_header.h"

#define BUNDLE_VERSION_HEADER "bundle.json"
#define BUNDLE_MANIFEST "MANIFEST"
#define BUNDLE_DATA "data/"
#define BUNDLE_SUMS "SHA256SUMS"
/* A file's source in a bundle's manifest: its bytes follow, or they are as in the base version. */
#define BUNDLE_INCLUDED "bundle"
#define BUNDLE_IN_BASE "base"

struct sha256 {
	char hex[65];
};

struct bundle_writing {
	int fd;
	const char *scratch; /* A directory. */
	const struct version_header *header, *base_version_header;
	const struct manifest *manifest, *base; /* The base may be NULL. */
	const char *root;                       /* Where the version is mounted. */
	/* Called for each piece, and with 0 after each file. False gives up. */
	bool (*proceed)(void *arg, uint64_t bytes);
	void *arg;
	uint64_t total_files, total_bytes; /* Filled in before the first call. */
};

struct bundle_reading {
	int fd;
	const char *scratch;
	void *arg;
	/* Any of these may be NULL. `begin` gets the header, before anything else. */
	int (*begin)(void *arg, const struct version_header *header, struct error *err);
	/* Gets its manifest, before any entry. That lasts until bundle_read() returns. */
	int (*listed)(void *arg, const struct manifest *manifest, struct error *err);
	/* Each piece of a file. */
	int (*piece)(void *arg, uint64_t offset_bytes, const void *data, size_t bytes, struct error *err);
	/* Each entry in order, after its pieces; an included file's with its checksums. None of it is
	 * verified until bundle_read() returns. */
	int (*entry)(void *arg, struct manifest_entry *entry, const struct sha256 *sha256, struct error *err);
};

/* A nameless file in `scratch`, as a stream. */
int bundle_temporary(const char *scratch, FILE **ret, struct error *err);

static inline void bundle_close(FILE *const *file)
{
	if (*file)
		fclose(*file);
}
