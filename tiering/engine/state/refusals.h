/* refusals: the directories where the cold tier is known to refuse changes, and the changes that were undone
 * for that reason (I12).
 *
 * A refusal lasts until a change of its kind succeeds there, or until no retry has confirmed it for a while.
 */
#pragma once

#include "engine/caller.h"
#include "engine/core/engine.h"

enum refusal {
	REFUSAL_PUT,
	REFUSAL_COPY, /* Renames into it, and changes of attributes. */
	REFUSAL_DELETE,
	REFUSAL_TREE, /* The directory itself cannot be made, so nothing below it can. */
	REFUSAL_COUNT,
};

struct refusals *refusals_new(void);
void refusals_free(struct refusals *refusals);

/* The store has answered this change to `key` with `code`, which is -EACCES or -EROFS. */
void refusals_note(struct engine *engine, const char *key, enum refusal refusal, int code);
void refusals_note_success(struct engine *engine, const char *key, enum refusal refusal);
/* Forgets those at or below `key`. */
void refusals_forget(struct engine *engine, const char *key);

/* Takes no lock. */
bool refusals_any(struct engine *engine);
/* What this change to `key` is expected to give: 0, -EACCES or -EROFS. Where nothing can be put, copies and
 * deletes count as refused too. */
int refusals_expect(struct engine *engine, const char *key, enum refusal refusal);

/* `other_key` is a rename's other end, or the same. `text` says what was undone, and why. */
void refusals_note_undone(struct engine *engine, const char *key, const char *other_key, const char *text);
/* Fails if changes at or below `key` were undone since this user, or with NULL an operator, last asked.
 * It names only what they may see. */
int refusals_take_undone(struct engine *engine, const char *key, const struct caller *user,
			 struct error *err);

/* Adds its fields to a status object; paths only with `names`. */
void refusals_describe(struct engine *engine, json_t *status, bool names);
