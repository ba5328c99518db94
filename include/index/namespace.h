/* namespace: inodes, directory entries, hard links and extended attributes. */
#pragma once

#include "index/index.h"

int index_get_inode(struct index *index, uint64_t ino, struct inode *ret);
int index_scan_inodes(struct index *index, uint64_t after_ino, index_id_fn *visit, void *arg);

/* Makes the lookups of these entries' inodes and contents quick, if they follow soon. */
void index_read_ahead(struct index *index, const struct entry *entries, size_t count);
void index_add_inode(struct index *index, const struct inode *inode);
void index_put_inode(struct index *index, const struct inode *inode);

/* Its extended attributes go too. */
void index_delete_inode(struct index *index, const struct inode *inode);
/* An inode that is put with no name is an orphan, until it is deleted or this is called. */
void index_delete_orphan(struct index *index, uint64_t ino);
int index_scan_orphans(struct index *index, index_id_fn *visit, void *arg);

int index_get_entry(struct index *index, uint64_t parent, const char *name, struct entry *ret);

/* In the order of their names, from the one after `after`; with "", from the first. */
int index_scan_names(struct index *index, uint64_t parent, const char *after,
		     bool (*visit)(void *arg, const struct entry *entry), void *arg);

/* The first of those. */
int index_next_entry(struct index *index, uint64_t parent, const char *after, struct entry *ret);
void index_put_entry(struct index *index, uint64_t parent, const struct entry *entry);
void index_delete_entry(struct index *index, uint64_t parent, const struct entry *entry);
int index_scan_entries(struct index *index, uint64_t parent, uint64_t after_cookie,
		       bool (*visit)(void *arg, const struct entry *entry), void *arg);

/* An inode's names other than the one in its record. */
void index_put_link(struct index *index, uint64_t ino, uint64_t parent, const char *name);
void index_delete_link(struct index *index, uint64_t ino, uint64_t parent, const char *name);
int index_scan_links(struct index *index, uint64_t ino,
		     bool (*visit)(void *arg, uint64_t parent, const char *name), void *arg);

int index_get_xattr(struct index *index, uint64_t ino, const char *name, GBytes **ret);
void index_put_xattr(struct index *index, uint64_t ino, const char *name, const void *value, size_t bytes);
void index_delete_xattr(struct index *index, uint64_t ino, const char *name);
int index_scan_xattrs(struct index *index, uint64_t ino, bool (*visit)(void *arg, const char *name),
		      void *arg);
/* Each name counts with its terminator. */
int index_measure_xattrs(struct index *index, uint64_t ino, size_t *ret_name_bytes, size_t *ret_value_bytes);

/* Unlisted directories, by their cold key. */
int index_get_unlisted(struct index *index, const char *key, uint64_t *ret_ino);
int index_scan_unlisted(struct index *index, const char *after_key,
			bool (*visit)(void *arg, const char *key, uint64_t ino), void *arg);

/* `gone` is set for a directory that was removed. */
typedef void index_directory_fn(void *arg, uint64_t ino, uint64_t parent, uint64_t files, bool gone);
/* Gives every directory now, and from then on each that a commit adds, moves, recounts or removes. */
int index_watch_directories(struct index *index, index_directory_fn *watch, void *arg);
