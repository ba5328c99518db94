/* open_table: what a worker must inherit from the one before it. It lives in memory that the supervisor
 * holds.
 *
 * Locking  Any thread may call. A worker may die between any two stores, so the field that makes a slot
 *          count is always written last.
 */
#pragma once

#include "base/handover.h"

#include <limits.h>

#define OPEN_TABLE_VERSION 1
#define OPEN_TABLE_HANDLES (1U << 22)
#define OPEN_TABLE_CHANGES 4096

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

struct open_table_memory {
	uint32_t version;
	atomic_uint restarts, heartbeat;
	int32_t supervisor_pid;
	atomic_bool ending; /* The supervisor was told to unmount. */
	bool fell_back;     /* The program at the supervisor's path fails, so the worker runs the old one. */
	bool cloned;        /* The worker's requests fail when it dies. */
	bool passes_through;
	uint32_t filesystem; /* The mount's device number, or 0. This lies where the first release had
				padding. */
	struct handover handover;
	uint64_t connection; /* Tells this mount's requests from an earlier mount's. */
	uint64_t init[32];   /* The kernel's INIT request, which it sends only once. */
	uint64_t handles_issued;
	uint32_t handle_slots, backing_slots; /* How many have ever been used. */
	int32_t last_backing_id;
	/* These two lie where the first release had padding. */
	bool checks_acls; /* INIT was answered so. */
	/* 1 + the exit status of a worker that has closed everything, and may be unable to exit; else 0. */
	_Atomic uint8_t parting_status;
	/* Requests that may have changed the index, and have no reply yet. */
	atomic_uint_fast64_t changes[OPEN_TABLE_CHANGES];
	struct changed_names changed_names[OPEN_TABLE_CHANGES]; /* Only where the kernel cannot resend. */
	int32_t backing_ids[OPEN_TABLE_HANDLES];
	struct handle handles[OPEN_TABLE_HANDLES];
	struct further_handover further_handover;
};

/* Returns the descriptor of a new table. */
int open_table_create(struct error *err);
int open_table_map(int fd, struct open_table_memory **ret, struct error *err);

struct open_table;

struct open_table *open_table_open(struct open_table_memory *memory);
void open_table_close(struct open_table *table);

/* Returns its fh, or 0 if the table is full. */
uint64_t open_table_add_handle(struct open_table *table, const struct handle *handle);
/* False if it was removed before. Otherwise it still counts as open until open_table_note_closed(). */
bool open_table_remove_handle(struct open_table *table, uint64_t fh, struct handle *ret);
void open_table_note_closed(struct open_table *table);
/* All zeros if it is closed. */
struct handle open_table_find_handle(struct open_table *table, uint64_t fh);

/* The handle that an earlier worker opened for this request, or NULL. */
const struct handle *open_table_inherited_handle(struct open_table *table, uint64_t unique);
void open_table_each_handle(struct open_table *table, void (*visit)(void *arg, const struct handle *handle),
			    void *arg);
unsigned open_table_count_handles(struct open_table *table);

/* False if the table is full. */
bool open_table_add_backing(struct open_table *table, int backing_id);
void open_table_remove_backing(struct open_table *table, int backing_id);
/* Gives each backing id that an earlier worker may have registered and that no handle uses, and forgets it.
 */
void open_table_drop_idle_backing(struct open_table *table, void (*drop)(void *arg, int backing_id),
				  void *arg);
