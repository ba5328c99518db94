/* tally: a count that only rises and orders nothing, for figures that people read. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>
#include <stdint.h>

typedef atomic_uint_fast64_t tally_t;

static inline void tally_add(tally_t *tally, uint64_t amount)
{
	atomic_fetch_add_explicit(tally, amount, memory_order_relaxed);
}

static inline json_int_t tally_get(const tally_t *tally)
{
	return (json_int_t)(atomic_load_explicit(tally, memory_order_relaxed) & INT64_MAX);
}
