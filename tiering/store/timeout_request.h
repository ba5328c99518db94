/* A call to a store that may stall, which its caller can abandon.
 *
 * Private to  store/timeout.c store/timeout_ops.c
 */
#pragma once

#include "directory.h"

/* One call. It owns all that its thread reads or writes. */
struct timeout_request {
	struct store *store;
	int (*run)(const struct store_ops *inner, struct timeout_request *request);
	bool changes;

	pthread_cond_t changed;
	bool done, abandoned;
	/* Set while its thread waits for the caller to run it. */
	int (*callback)(struct timeout_request *request);
	int result; /* The callback's, and at last the call's. */

	GStringChunk *strings;
	const char *key, *second; /* A version, or another key. */
	struct object object, expected, from, former_object;
	struct store_details details;
	bool describes; /* The caller wants the optional result. */
	struct buffer *buffer;
	uint64_t offset_bytes;
	struct store_change change;
	struct store_source source, *given_source;
	struct store_prefix prefix;
	struct store_former former;
	bool moving;
	struct store_removal *removals;
	size_t count;
	struct error err;

	/* The caller's own, for its callbacks; and their arguments. */
	const struct store_change *callers_change;
	store_page_fn *page;
	void *page_arg;
	struct object *callers_marker;
	const struct store_entry *entries;
	uint64_t sent_bytes;
};

/* Gives the store a table of its own, in which only `space` and `close` are guarded so far. */
struct store_ops *timeout_wrap(struct directory *directory, const struct store_setup *setup);
const struct store_ops *timeout_inner(struct store *store);
bool timeout_applies(struct store *store);

struct timeout_request *timeout_request_new(struct store *store, int (*run)(const struct store_ops *inner,
									    struct timeout_request *request));
const char *timeout_request_keep(struct timeout_request *request, const char *text);
/* Clears *held if the request is abandoned. */
int timeout_request_send(struct timeout_request **held, struct error *err);
/* Has the caller run `callback`. -ECANCELED if it has left. */
int timeout_request_call_back(struct timeout_request *request,
			      int (*callback)(struct timeout_request *request));
void timeout_request_free(struct timeout_request *request);

/* NULL once it has been abandoned. */
static inline void timeout_request_free_scoped(struct timeout_request *const *request)
{
	if (*request)
		timeout_request_free(*request);
}
#define AUTO_REQUEST AUTO(timeout_request_free_scoped)
