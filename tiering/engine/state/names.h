/* names: walking and changing the namespace. The changes need a transaction. */
#pragma once

#include "index/index.h"

#include <sys/stat.h>

/* Whether inodes of this type go to the cold tier. FIFOs, sockets and devices stay in the index. */
static inline bool names_type_is_stored(uint32_t mode)
{
	return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
}

/* Names found in the cold tier are listed in the order found. Names made here come before them, newest first,
 * so that a program that makes a file for each one it lists comes to an end. */
#define NAMES_COOKIE_MIDDLE (UINT64_C(1) << 48)

static inline uint64_t names_cookie_found(uint64_t id)
{
	return NAMES_COOKIE_MIDDLE + id;
}

static inline uint64_t names_cookie_made(uint64_t id)
{
	return NAMES_COOKIE_MIDDLE - id;
}

/* The key of one of the inode's names, which the caller frees. -ENOENT if it has none. */
int names_key(struct index *index, const struct inode *inode, char **ret_key);
int names_key_of(struct index *index, uint64_t ino, char **ret_key);
/* The keys of all its names. */
int names_keys(struct index *index, const struct inode *inode, GPtrArray **ret_keys);
/* The inode that should be stored under `key`, or -ENOENT. */
int names_resolve(struct index *index, const char *key, struct inode *ret);
int names_child(struct index *index, uint64_t parent, const char *name, struct entry *ret_entry,
		struct inode *ret);
/* The directory that holds the inode's first name; 0 for the root, or if it has no name. */
uint64_t names_parent(struct index *index, uint64_t ino);
/* Whether `ino`, or a directory above it, is in a set of inode numbers. */
bool names_is_within(struct index *index, uint64_t ino, GHashTable *inodes);

/* A new inode with no name yet. */
void names_init_inode(struct inode *inode, uint64_t ino, const struct attributes *attributes);
/* These store the entry, and change both inodes in memory only: the caller puts them. */
void names_add(struct index *index, struct inode *parent, const char *name, uint64_t cookie,
	       struct inode *inode);
void names_remove(struct index *index, struct inode *parent, const struct entry *entry, struct inode *inode);
/* Marks a directory as modified now, and puts it. */
void names_put_modified(struct index *index, struct inode *directory);

/* Up to `limit` entries of a directory after the last one in `page`, which they replace. */
int names_next_page(struct index *index, uint64_t directory, GArray *page, unsigned limit);
/* Up to `limit` seen keys of a directory after the last one in `page`, which they replace. */
int names_next_cold_keys(struct index *index, const char *directory_key, GPtrArray *page, unsigned limit);
bool names_any_cold_key(struct index *index, const char *directory_key);
