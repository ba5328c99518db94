/* object: what the stores report and the index records. */
#pragma once

#include "base/acl.h"

#include <stdbool.h>
#include <stdint.h>

/* Both with the terminator. */
#define KEY_BYTES 8192
#define VERSION_BYTES 96

struct attributes {
	uint32_t mode; /* With the type: S_IFREG, S_IFLNK or S_IFDIR in a store. */
	uint32_t uid, gid;
	int64_t mtime_ns;
	bool defaulted; /* The object has no mode or owner, and is given none. These are [cold]'s. */
	struct acl acls[ACL_KINDS];
};

/* What was seen under a key. */
struct object {
	struct attributes attributes;
	/* The mode and owner are the configured ones, and mtime is the store's, as a listing had no better.
	 */
	bool guessed;
	uint64_t size_bytes;
	/* Opaque text that changes whenever the bytes do, and is compared by store_compare(). A directory
	 * has "" if it might exist only through the keys below it, and otherwise "dir". */
	char version[VERSION_BYTES];
	/* In a remote store: the attributes hold while a listing gives the object no later time than this. */
	int64_t as_of_ns;
};

/* Whether they give everybody the same access. */
static inline bool attributes_grant_alike(const struct attributes *a, const struct attributes *b)
{
	return a->mode == b->mode && a->uid == b->uid && a->gid == b->gid && acl_equal(a, b);
}

static inline bool attributes_equal(const struct attributes *a, const struct attributes *b)
{
	return attributes_grant_alike(a, b) && a->mtime_ns == b->mtime_ns && a->defaulted == b->defaulted;
}

#define CHUNK_BYTES (UINT64_C(1) << 20)

/* The sum of each chunk's XXH3-128, seeded with the chunk's number; so chunks may arrive in any order. */
struct checksum {
	uint64_t low, high;
};
