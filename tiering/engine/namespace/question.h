/* question: asking one object for its attributes, by a request of its own or along with a read.
 *
 * An answer counts only if nothing else was recorded of the object since the question was put.
 */
#pragma once

#include "engine/core/engine.h"

struct question {
	uint64_t ino;
	char *key;
	struct object seen;
	int64_t listed_ns; /* The latest time that a listing has given the object, or may give it. */
	bool recorded;     /* Otherwise the file is a version's hidden one, and the index has no record of its
			      key. */
};

/* Returns 1 if there is something to ask about the inode, and 0 if its attributes are known. */
int question_begin(struct engine *engine, uint64_t ino, struct question *ret, struct error *err);
void question_end(struct question *question);
#define AUTO_QUESTION AUTO(question_end)

/* `found` is as a read of the seen version described it. */
int question_answer(struct engine *engine, const struct question *question, const struct object *found,
		    struct error *err);
/* Tries the store once. -ESTALE if the object is changed or gone. */
int question_ask(struct engine *engine, const struct question *question, struct error *err);

/* All of the above, for one inode. */
int question_settle(struct engine *engine, uint64_t ino, struct error *err);
/* For a directory's marker, as its own listing gave it. Asks only if that shows something new. */
int question_marker(struct engine *engine, const char *key, const struct object *marker, struct error *err);
