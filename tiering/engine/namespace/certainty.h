/* certainty: recording what the cold tier says of the attributes of an object that is otherwise unchanged.
 *
 *   ASSUMED --its object is asked--> KNOWN --a listing shows that it was stored again--> DOUBTED
 *                                      ^------------------its object is asked---------------'
 *
 * A listing of S3 has no attributes, so what it brings starts as ASSUMED. So does every inode of an index
 * that the first release made. Those of these that change the index need a transaction.
 */
#pragma once

#include "engine/core/engine.h"

/* The root's attributes belong to the node, and a cold directory's listing has them all. */
static inline bool certainty_is_full(const struct engine *engine, const struct inode *inode)
{
	return inode->certainty == ATTRIBUTES_KNOWN || inode->ino == ROOT_INO || !engine->store->remote;
}

/* The latest time that a listing may give the object while what is known or assumed of it holds. */
int64_t certainty_as_of_ns(const struct object *seen);

/* With this bit in its mode, an object that is kept for a version has its original's mode, owner and ACL. */
#define CERTAINTY_AS_ORIGINAL S_ISVTX
/* The attributes of the file whose bytes a remote `object` has. Defaulted if it does not say. */
struct attributes certainty_of_original(const char *key, const struct object *object);

/* For an inode that is being made for `object`. The caller puts both. */
void certainty_note_import(struct inode *directory, struct inode *inode, const struct object *object);

/* The inode whose attributes are stored under `key`, wherever it has been moved here since. */
int certainty_find_inode(struct engine *engine, const char *key, const struct cold_record *seen,
			 struct inode *ret);

/* Takes in `found`, which is the object of `seen` as it is now. Changes made here stay. Returns whether the
 * inode's attributes changed. */
bool certainty_compare(struct engine *engine, const char *key, struct cold_record *seen,
		       const struct object *found);

/* Write-back has found that others changed an object's attributes from `seen` to `now`. The inode follows,
 * but for what was changed here (I10). */
void certainty_take_over(struct engine *engine, struct inode *inode, const struct attributes *seen,
			 const struct attributes *now);

/* Replaces a regular file that has proved to be another tool's symlink, and adds it to `orphans`. */
void certainty_reveal_link(struct engine *engine, const char *key, const struct inode *file,
			   const struct store_entry *found, GArray *orphans);

/* Notes that a directory's marker, or a file in it, has a mode and owner of its own. */
void certainty_note_described(struct engine *engine, uint64_t directory, bool by_others);

/* A directory with no more files than this is not sampled once one is known to be described. */
#define CERTAINTY_FEW_FILES 64

/* Has its object asked at its next use. Needs a transaction. */
void certainty_doubt_inode(struct engine *engine, struct inode *inode);
