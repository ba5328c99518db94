/* identity: whom a system call is made as, on a server that gives root no rights (root_squash).
 *
 * The mount has already decided what a user may do. So a call that root is denied is made again as someone
 * who may make it. Only the calling thread's identity changes, and only for that call; a file that it opens
 * keeps its rights. A daemon that is not root has only its own.
 *
 * A new file belongs to whoever makes it, so it is made as its owner first, and never as another user.
 */
#pragma once

#include "base/object.h"
#include "base/scope.h"

#include <sys/types.h>

/* What root becomes there. */
#define SQUASHED_ID 65534

/* The owner of the file that the thread is changing. */
struct actor {
	bool known;
	uid_t uid;
	gid_t gid;
	bool is_private; /* It is tierfs's own, so it may come to belong to the owner of its directory. */
};

/* Returns the earlier one. */
struct actor actor_begin(const struct attributes *attributes, bool is_private);
void actor_end(const struct actor *earlier);
/* Until the end of the enclosing block. */
#define ACTING_FOR(attributes, is_private) \
	AUTO(actor_end) G_GNUC_UNUSED struct actor earlier_actor_ = actor_begin(attributes, is_private)

enum identity_order {
	IDENTITIES_OWNER,  /* Ourselves, then the owner of `fd`. */
	IDENTITIES_CHANGE, /* The same, with the actor between them. */
	IDENTITIES_CREATE, /* The actor, then ourselves. */
};

struct identity_turns {
	enum identity_order order;
	int fd;
	unsigned taken;
	bool switched;
};

/* Takes on the next identity if `result` is a denial; otherwise, or if none is left, our own, and gives
 * false.
 */
bool identity_next(struct identity_turns *turns, int result);

/* Makes a system call on `fd`, or on a name in it. Gives its result or a negative errno, and leaves errno. */
#define AS_ONE_OF(order, fd, call) \
	({ \
		struct identity_turns turns_ = {order, fd}; \
		int outcome_ = -EACCES; \
		while (identity_next(&turns_, outcome_)) \
			outcome_ = (outcome_ = (int)(call)) < 0 ? -errno : outcome_; \
		outcome_; \
	})
#define AS_OWNER(fd, call) AS_ONE_OF(IDENTITIES_OWNER, fd, call)

/* openat2(), with each directory on the way entered as its owner if need be. Gives a negative errno. */
int identity_open(int fd, const char *path, int flags, uint64_t resolve);
