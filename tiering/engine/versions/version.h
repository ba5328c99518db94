/* version: one dataset version, as this node has loaded it.
 *
 * Ownership  It is counted. Its header and manifest never change.
 */
#pragma once

#include "engine/caller.h"
#include "manifest/version_header.h"
#include "pack.h"

#include <stdatomic.h>

struct listed {
	char name[16 + 1 +
		  VERSION_HEADER_NAME_BYTES]; /* A hash of the dataset, '@', and the version's name. */
	struct object object;
};

/* How much of a version is kept on flash: its first so many entries, which take so much. */
struct reservation {
	uint64_t entries, bytes;
	uint64_t hot_entries, hot_bytes; /* The first of those. The others are kept only on warm. */
	GBytes *shards; /* If it is only of some files, a bit for each entry; otherwise NULL. */
};

/* The requests of one user, or of the operators, and what they keep together. */
struct holding {
	uint32_t uid;
	json_t *requests; /* When each ends, by its id. */
	struct reservation reservation;
};

struct version {
	struct listed listed;
	struct version_header header;
	struct manifest *manifest; /* NULL for an intent. */
	uint64_t slot;             /* In the numbers of its inodes. */
	atomic_bool open_to_all;   /* Anyone is known to be able to read every entry. */
	atomic_bool looked_up;     /* Its name has been, and no real file had it. */
	/* version_pack.c. */
	struct pack_name pack_name;
	struct pack *_Atomic pack; /* NULL until it is packed, and that is loaded. */
	atomic_bool being_packed;
	atomic_int_fast64_t pack_failed_ns;
	/* pack_mounts.c. */
	atomic_bool kernel_serves, mount_offered;
	atomic_uint_fast64_t mounted_in; /* The directory, while the kernel serves it. */
	atomic_uint awaited_stagings;
	atomic_int_fast64_t staging_due_ns; /* Until then, one may be about to begin. */
	/* commands/version_staging.c. A staging of the pack has begun. */
	atomic_bool pack_staged;
	/* Under the catalog's lock. */
	char *mount_refusal; /* Why the kernel does not serve it, or NULL. */
	int64_t used_s, saved_used_s;
	GPtrArray *holdings; /* The first is the operators', and is always there. */
};

/* Gives the holding of that uid, which is added if need be. */
struct holding *version_holding(struct version *version, uint32_t uid);

void version_copy_holdings(struct version *to, const struct version *from);

static inline void reservation_clear(struct reservation *reservation)
{
	g_clear_pointer(&reservation->shards, g_bytes_unref);
}

static inline void reservation_copy(struct reservation *to, const struct reservation *from)
{
	reservation_clear(to);
	*to = *from;
	if (to->shards)
		g_bytes_ref(to->shards);
}

struct version *version_new(void);
struct version *version_ref(struct version *version);

void version_unref(struct version *version);

static inline void version_unref_scoped(struct version *const *version)
{
	if (*version)
		version_unref(*version);
}

#define AUTO_VERSION AUTO(version_unref_scoped)
