/* tier: what the files of the shared tier have in common. */
#pragma once

#include "base/clock.h"
#include "base/pool.h"
#include "base/scope.h"
#include "store/shared.h"

/* The number is the format's. Nodes that write another one keep to their own folder. */
#define SHARED_FOLDER STORE_PRIVATE "shared-1/"
/* A chunk's name is 32 hex digits, and its first two name its folder. */
#define SHARED_NAME_DIGITS 32
#define SHARED_FOLDERS 256

/* Folders that are kept within one share of the capacity. */
struct group {
	struct shared *shared;
	uint64_t written_bytes; /* By this node, since it last trimmed. */
	bool trimming, again;
};

struct shared {
	const struct config_shared *config;
	struct store_setup setup;
	char *cold_name, *state_path;
	struct pool *pool, *trim_pool;
	atomic_bool stopping, failing;
	atomic_int_fast64_t refused_ns; /* When it last refused a write. */
	atomic_uint_fast64_t hits, misses, waits, damaged, read_bytes, written_bytes, evicted_bytes;

	pthread_mutex_t opening; /* Held across opening the store. Taken before `lock`. */
	pthread_mutex_t lock;
	pthread_cond_t stored;
	struct store *store;
	unsigned users, storing;
	uint64_t earlier_requests; /* Of stores that were closed. */
	bool probing;
	int64_t failed_ns, rest_ns;
	struct error cause;
	unsigned group_count;
	struct group groups[SHARED_FOLDERS];
};

/* Opens the store if need be. Success must be followed by shared_leave(). */
int shared_enter(struct shared *shared, struct store **ret, struct error *err);
void shared_leave(struct shared *shared);
/* Reads pass it by until a probe finds it well. */
void shared_fail(struct shared *shared, const char *cause);
/* Takes in a failed write. A tier that is only full or read-only goes on serving what it has. */
void shared_fail_write(struct shared *shared, int code, const char *cause);
bool shared_takes_writes(struct shared *shared);

/* These two are in trim.c, whose own header is public. */

void trim_init(struct shared *shared);
/* Counts bytes stored in a folder, and now and then evicts there. UINT64_MAX has it do that now. */
void trim_note(struct shared *shared, unsigned folder, uint64_t bytes);
