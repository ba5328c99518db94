/* holds: one round's stuck uploads, and the removals that each of them holds up (I12). */
#pragma once

#include "reconcile.h"

/* A stuck upload. One below a directory that cannot be made has that directory's key and failure. */
struct holder {
	char *key;
	struct queued queued;
	bool deferred; /* It has not failed, but has long been waiting for some other key. */
};

struct hold {
	const struct holder *holder; /* NULL if nothing holds the removal. */
	bool by_name;                /* They have nothing in common but their names. */
	struct group *group;
};

struct holds *holds_new(struct engine *engine);
void holds_free(struct holds *holds);

/* `cause` is the upload itself, or the directory. `content` is 0 unless it is a file. */
void holds_add(struct holds *holds, const struct task *upload, const struct holder *cause, uint64_t content,
	       uint64_t needed_bytes);
bool holds_want_room(const struct holds *holds);
/* What a removal of `seen` has to wait for. An upload that only lacks room is given last. */
struct hold holds_find(struct holds *holds, const struct task *removal, const struct cold_record *seen);

/* Notes a removal that waits only for an upload which lacks room, and could make some. */
void holds_offer(struct hold hold, const struct task *removal, uint64_t bytes);
/* The last resort: the keys of the oldest offers, no more than will let their uploads through. None go if all
 * of them would not be enough, or until those uploads have failed since `since_ns` and since the offers were
 * made. *ret_retry_ns then says when they should be tried. */
GPtrArray *holds_choose_offers(struct holds *holds, int64_t since_ns, int64_t *ret_retry_ns);
