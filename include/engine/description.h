/* description: what a caller is told of an inode, and for how long that holds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

enum validity {
	VALID_NOW,         /* Ask again each time. */
	VALID_BRIEFLY,     /* It may change unseen. */
	VALID_FOR,         /* For `valid_ns`. */
	VALID_UNTIL_STALE, /* The engine tells of every change that the caller did not make itself. */
};

struct description {
	struct stat stat; /* st_ino is 0 for a name that does not exist. */
	enum validity attributes, name;
	int64_t valid_ns;
	bool unsettled; /* The cold tier should be asked for its attributes first. */
};

/* A listing begins with "." and "..", whose cookies are 1 and 2. */
#define DOT_COOKIES 2

/* Takes one page of a listing. */
struct listing_page {
	bool described; /* Otherwise it needs only each entry's st_ino and type. */
	/* Sets room aside for an entry. False once the page is full. */
	bool (*reserve)(struct listing_page *page, const char *name);
	/* `valid` is false if only st_ino and the type are known. */
	void (*add)(struct listing_page *page, const char *name, const struct description *description,
		    bool valid, uint64_t cookie);
};

#define VERSION_INO_BIT (UINT64_C(1) << 61)
/* After TREE@NAME, this names the version as FUSE serves it, whatever is mounted on TREE@NAME. */
#define VERSION_ALIAS_SUFFIX "+fuse"

/* Whether a st_ino is of something in a dataset version. */
static inline bool ino_is_version(uint64_t ino)
{
	return ino / VERSION_INO_BIT == 1;
}
