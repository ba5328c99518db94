/* change: what a caller asks to create or to set. */
#pragma once

#include <stdint.h>

struct creation {
	uint64_t parent;
	const char *name; /* NULL for a regular file that is to have none yet, as with O_TMPFILE. */
	uint32_t mode, rdev;
	const char *target; /* A symlink's. */
	uint32_t umask;
};

struct renaming {
	uint64_t from_parent;
	const char *from_name;
	uint64_t to_parent;
	const char *to_name;
	unsigned flags; /* Of renameat2(2). */
};

enum {
	SET_MODE = 1 << 0,
	SET_UID = 1 << 1,
	SET_GID = 1 << 2,
	SET_SIZE = 1 << 3,
	SET_ATIME = 1 << 4,
	SET_MTIME = 1 << 5,
	SET_UNPRIVILEGED = 1 << 6, /* Clears set-user-ID and set-group-ID, as an unprivileged write does. */
};

enum write_flag {
	WRITE_SYNC = 1,   /* Durably. */
	WRITE_APPEND = 2, /* Its handle has O_APPEND. */
	WRITE_MAPPED = 4, /* The kernel is writing back stores to a mapping. */
};
