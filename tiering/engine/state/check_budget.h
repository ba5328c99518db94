/* check_budget: which checks of the cold tier are affordable, beyond those that the bound demands. Pure.
 *
 * A job that waits for a file, or saves a checkpoint, should have its answer from the cold tier. A loader
 * that probes for a sidecar beside every sample should not. They differ in how many names they try. So each
 * kind of check has a little credit, and every try uses some, granted or not: a kind that keeps trying gets
 * nothing until it pauses, and takes nothing from the others.
 *
 * Locking  Any thread may call, with any lock held but a leaf.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum check_reason {
	CHECK_ABSENT,  /* The index lacks the name. */
	CHECK_REPLACE, /* The name is about to get other bytes. */
	CHECK_OPEN,    /* The first open in a directory after a pause. It has no name. */
};

struct check_subject {
	uint64_t directory;
	const char *name;
};

struct check_budget *check_budget_new(void);

/* A kind is a reason, a tree and the name's extension. */
bool check_budget_take(struct check_budget *budget, enum check_reason reason, uint64_t tree,
		       struct check_subject subject, int64_t now_ns);
/* The absent name was there after all, so that check was no probe. */
void check_budget_refund(struct check_budget *budget, uint64_t tree, struct check_subject subject);

/* One system call makes several requests about a name, and one answer serves them all. */
void check_budget_note_answer(struct check_budget *budget, struct check_subject subject, int64_t now_ns);
bool check_budget_has_answer(struct check_budget *budget, struct check_subject subject, int64_t now_ns);

/* While a lookup of a name is parked, the kernel has nothing cached for it. */
void check_budget_note_lookup(struct check_budget *budget, struct check_subject subject, bool parked);
bool check_budget_is_looked_up(struct check_budget *budget, struct check_subject subject);
