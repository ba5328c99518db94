/* units: sizes and durations as people type them, and as people like to read them. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* A number of bytes, or a share of a disk. */
struct amount {
	uint64_t bytes;
	double percent; /* Used when above 0. */
};

static inline uint64_t units_amount_bytes(struct amount amount, uint64_t whole_bytes)
{
	return amount.percent > 0 ? (uint64_t)((double)whole_bytes * amount.percent / 100) : amount.bytes;
}

/* `4T`, `4 TB`, `4tib` and `1.5G` are all powers of 1024. */
int units_parse_size(const char *text, uint64_t *ret_bytes, struct error *err);
/* A size, or `90%`. */
int units_parse_amount(const char *text, struct amount *ret, struct error *err);
/* `500ms`, `30s`, `10 min`, `1h30m`, `3d`. */
int units_parse_duration(const char *text, int64_t *ret_ns, struct error *err);

/* A number from 0 up, in whatever currency the bill is. */
int units_parse_price(const char *text, double *ret, struct error *err);

struct prices {
	double get, put; /* For a thousand. */
	double egress;   /* For a GiB. */
};

static inline double prices_cost(const struct prices *prices, uint64_t gets, uint64_t puts,
				 uint64_t fetched_bytes)
{
	return (double)gets / 1000 * prices->get + (double)puts / 1000 * prices->put +
	       (double)fetched_bytes / (1 << 30) * prices->egress;
}

/* Returned by value, so that a call can stand in an argument list: units_size(n).text. */
struct units_text {
	char text[32];
};
struct units_text units_size(uint64_t bytes);
struct units_text units_duration(int64_t duration_ns);
