/* table: what a worker must inherit from the one before it. It lives in memory that the supervisor holds.
 *
 * Locking  Any thread may call. A worker may die between any two stores, so the field that makes a slot
 *          count is always written last.
 */
#pragma once

#include "base/error.h"
#include "base/legacy.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TABLE_VERSION 1
#define TABLE_HANDLES (1U << 22)
#define TABLE_CHANGES 4096

struct handle {
	atomic_uint_fast64_t fh; /* 0 if the slot is free. Never repeats, so a resent RELEASE is harmless. */
	uint64_t ino;
	uint64_t unique; /* The request that opened it. */
	int32_t backing_id;
	uint32_t write;
};

/* The names that a request is changing. */
struct changed_names {
	struct {
		uint64_t parent; /* 0 for none. */
		char name[NAME_MAX + 1];
	} at[2];
};

struct table_memory {
	uint32_t version;
	atomic_uint restarts, heartbeat;
	int32_t supervisor_pid;
	atomic_bool ending; /* The supervisor was told to unmount. */
	bool fell_back;     /* The program at the supervisor's path fails, so the worker runs the old one. */
	bool cloned;        /* The worker's requests fail when it dies. */
	bool passes_through;
	struct legacy legacy;
	uint64_t connection; /* Tells this mount's requests from an earlier mount's. */
	uint64_t init[32];   /* The kernel's INIT request, which it sends only once. */
	uint64_t handles_issued;
	uint32_t handle_slots, backing_slots; /* How many have ever been used. */
	int32_t last_backing_id;
	/* Requests that may have changed the index, and have no reply yet. */
	atomic_uint_fast64_t changes[TABLE_CHANGES];
	struct changed_names changed_names[TABLE_CHANGES]; /* Only where the kernel cannot resend. */
	int32_t backing_ids[TABLE_HANDLES];
	struct handle handles[TABLE_HANDLES];
};

/* Returns the descriptor of a new table. */
int table_create(struct error *err);
int table_map(int fd, struct table_memory **ret, struct error *err);

struct table;

struct table *table_open(struct table_memory *memory);
void table_close(struct table *table);

/* Returns its fh, or 0 if the table is full. */
uint64_t table_add_handle(struct table *table, const struct handle *handle);
/* False if it was removed before. */
bool table_remove_handle(struct table *table, uint64_t fh, struct handle *ret);
/* The handle that an earlier worker opened for this request, or NULL. */
const struct handle *table_inherited_handle(struct table *table, uint64_t unique);
void table_each_handle(struct table *table, void (*visit)(void *arg, const struct handle *handle), void *arg);
unsigned table_count_handles(struct table *table);

/* False if the table is full. */
bool table_add_backing(struct table *table, int backing_id);
void table_remove_backing(struct table *table, int backing_id);
/* Gives each backing id that an earlier worker may have registered and that no handle uses, and forgets it.
 */
void table_drop_idle_backing(struct table *table, void (*drop)(void *arg, int backing_id), void *arg);
