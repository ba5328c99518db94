/* version_header: what a version is called and what it holds in all. It heads a stored manifest, and a
 * bundle. */
#pragma once

#include "base/json.h"
#include "manifest/manifest.h"
#include "store/compressor.h"

/* Only a version with ACLs, or whose bytes were only ever in a pack, has format 2. So the others stay
 * readable by a release that knows neither. */
#define VERSION_HEADER_FORMAT 2
#define VERSION_HEADER_NAME_BYTES 65
#define VERSION_HEADER_MESSAGE_BYTES 1024
#define VERSION_HEADER_ID_BYTES 37
#define VERSION_HEADER_LINE_BYTES (3 * (MANIFEST_PATH_BYTES + VERSION_HEADER_MESSAGE_BYTES) + 1024)

struct version_header {
	char dataset[MANIFEST_PATH_BYTES]; /* The tree's path in the mount, with no final slash. */
	char name[VERSION_HEADER_NAME_BYTES];
	char id[VERSION_HEADER_ID_BYTES]; /* The same wherever a bundle takes it. */
	char message[VERSION_HEADER_MESSAGE_BYTES];
	int64_t created_s;
	bool complete; /* Otherwise it is only an intent, and has no entries. */
	bool copied;   /* Every file has an object of its own under .tierfs/. */
	bool has_acls;
	bool pack_only;   /* It was imported as a pack. */
	bool imported;    /* It came here in a bundle. */
	bool by_user;     /* It was made here by a user, and not by an operator... */
	uint32_t creator; /* ...whose uid this is. */
	/* Of the nearest directory above the tree that kept somebody out. The depth is 0 if none did. */
	uint32_t gate_depth, gate_uid;
	uint64_t entries, files, bytes;
	/* In a bundle of changes: the version that they apply to. */
	char base_name[VERSION_HEADER_NAME_BYTES], base_id[VERSION_HEADER_ID_BYTES];
};

#define VERSION_HEADER_NAME_RULE "1 to 64 letters, digits, dots, dashes and underscores"
bool version_header_name_is_valid(const char *name);

json_t *version_header_encode(const struct version_header *header);
/* -EPROTO for a newer format, -EBADMSG for anything else that is wrong. */
int version_header_decode(const json_t *object, struct version_header *ret, struct error *err);
