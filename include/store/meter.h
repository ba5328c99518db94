/* meter: what one store has been asked, and how it answered. store_open() puts one round each store.
 *
 * Locking  None: it is all tallies.
 */
#pragma once

#include "base/tally.h"

#include <stdbool.h>

/* From 100 us to 70 s, and one for the rest. */
#define METER_BUCKETS 31

/* S3 requests, as they are priced. */
enum meter_method {
	METER_GET,
	METER_HEAD,
	METER_LIST,
	METER_PUT,
	METER_POST,
	METER_DELETE,
	METER_METHODS,
};

struct meter {
	const struct store_ops *inner;
	tally_t errors, received_bytes, sent_bytes;
	tally_t reads[METER_BUCKETS], read_ns;
	tally_t methods[METER_METHODS];
	atomic_uint unanswered; /* Exchanges in a row that got no reply, or a server's error. */
	/* How far this machine's clock is ahead of the server's, if a reply has told. */
	atomic_bool dated;
	atomic_int_fast64_t ahead_s;
};

struct store;
struct prices;

void meter_install(struct store *store);
/* For a remote store: notes one HTTP exchange. `server_s` is the reply's date, or -1. */
void meter_note_exchange(struct meter *meter, const char *method, bool has_key, int64_t server_s);
/* Adds the store's figures to its object in `tierfs status`. `prices` may be NULL. */
void meter_describe(struct store *store, const struct prices *prices, json_t *object);
