/* budget: every data buffer comes from here, so that the `memory` setting holds.
 *
 * Locking  Any thread may call. Never wait for a buffer while holding another, or a lock.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct budget;

struct buffer {
	struct budget *budget;
	size_t bytes;
	char *data; /* Page-aligned when `bytes` is large. */
};

enum budget_need {
	/* Someone is waiting for these bytes. Never refused: it may overdraw, by what a bounded pool holds.
	 */
	BUDGET_DEMAND,
	/* Work that must happen some time, such as an upload. Waits until there is room. */
	BUDGET_WAIT,
	/* Speculation. Refused (NULL) once three quarters of the budget are in use. */
	BUDGET_SPARE,
};

struct budget *budget_new(uint64_t limit_bytes);
/* Takes one more budget_free(). */
struct budget *budget_ref(struct budget *budget);
void budget_free(struct budget *budget);
uint64_t budget_limit_bytes(const struct budget *budget);
uint64_t budget_used_bytes(struct budget *budget);

struct buffer *budget_take(struct budget *budget, size_t bytes, enum budget_need need);
/* Accepts NULL. */
void budget_give(struct buffer *buffer);

static inline void budget_give_scoped(struct buffer *const *buffer)
{
	budget_give(*buffer);
}
#define AUTO_BUFFER __attribute__((cleanup(budget_give_scoped)))
