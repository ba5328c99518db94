/* copy: replacing, forgetting and labelling a content's one local copy. */
#pragma once

#include "file.h"

/* Puts `new_copy` in place of the copy with this serial, and removes that. An unflushed content's needs a
 * `durable` one (I2). Needs the file's lock. */
int copy_replace(struct file *file, uint64_t serial, const struct copy *new_copy, bool durable,
		 struct error *err);

/* Forgets and removes the copy, in use or not, if it is flushed and still has this serial. Needs the file's
 * lock. */
int copy_forget(struct file *file, uint64_t serial, struct error *err);

/* Labels a copy as holding the flushed `content`, or as unflushed data for `key`. */
void copy_label_flushed(int fd, const struct content *content);

void copy_label_unflushed(int fd, const char *key, const struct attributes *attributes);

/* Call when its cold key has changed. Returns whether it is flushed, with a whole copy. Needs the file's
 * lock. */
bool copy_relabel_flushed(struct file *file);

/* Call when an inode's name, mode or owner has changed. Takes the file's lock. */
void copy_relabel(struct engine *engine, const struct inode *changed);
