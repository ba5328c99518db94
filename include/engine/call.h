/* call: one request to the engine, which never holds its thread while it waits for a tier (I6).
 *
 * A function that takes a call or a waiter may return PARKED. It then holds a ticket, which is woken once, on
 * another thread and with no lock held. After a result of 0 the caller makes the same call again.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct caller;
struct engine;

#define PARKED (-EINPROGRESS)

enum wait_reason {
	WAIT_LISTING = 1,
	WAIT_PROBE = 2,
	WAIT_FETCH = 4,
	WAIT_ROOM = 8,
	WAIT_DISK = 16,
	WAIT_CATALOG = 32,
	WAIT_STALE = 64, /* A wait has failed with -ESTALE. */
	/* For shared consistency. A rename has two ends. */
	WAIT_CHECK = 1 << 7,
	WAIT_CHECK_SOURCE = 1 << 8,
	WAIT_PUBLISH = 1 << 9,
	WAIT_PUBLISH_SOURCE = 1 << 10,
	WAIT_VIEW = 1 << 14,   /* For a check of what the index says (I11). */
	WAIT_KERNEL = 1 << 15, /* For the kernel to be told what that found. */
	/* For attributes that are not known. */
	WAIT_SAMPLE = 1 << 16,
	WAIT_ATTRIBUTES = 1 << 17,
	WAIT_ANSWER = 1 << 24, /* Even through an outage. */
};

struct ticket {
	void (*wake)(struct ticket *ticket, int result, const struct error *err);
	struct ticket *next;
};

struct waiter {
	struct ticket *(*park)(struct waiter *waiter);
	unsigned waited; /* The wait_reasons of this request so far; kept from one try to the next. */
};

/* What the index keeps of a call that has made its change, in case the call is made again. */
struct receipt {
	uint64_t slot, connection, unique;
};

struct call {
	struct waiter waiter;
	struct engine *engine;
	uint32_t uid, gid, thread;
	bool checks_acls; /* The kernel does. Not on a mount that a release without ACLs made. */
	/* Finds out the caller's groups and privileges too, which is slow. */
	void (*identify)(struct call *call, struct caller *ret);
	/* Has the kernel forget an inode's attributes, at once. */
	void (*expire)(struct call *call, uint64_t ino);
	/* The inode of a change that this call has already made, before it was parked or sent again. */
	uint64_t changed_ino;
	/* Called by one change at a time, just before it commits. False if it is to leave no receipt. */
	bool (*issue_receipt)(struct call *call, struct receipt *ret);
	struct error err;
};

/* Gets the bytes that a read asked for, which last only until it returns. */
typedef void deliver_fn(void *arg, const void *data, size_t bytes);

/* Takes all of a range of a descriptor, to answer a read with; or returns false. */
typedef bool splice_fn(void *arg, int fd, uint64_t offset_bytes, size_t bytes);

/* Is told that a write has succeeded, as soon as that is so. */
typedef void acknowledge_fn(void *arg, size_t bytes);
