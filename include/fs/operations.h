/* operations: what libfuse calls, and what their files share.
 *
 * The kernel has checked permissions, and holds the lock of each directory that an operation changes. Only a
 * listing or a refresh can change one meanwhile.
 */
#pragma once

#include "fs/request.h"
#include "mover/reading/files.h"

/* We tell the kernel of every change that it did not make itself, except where it may keep things briefly. */
#define CACHE_LONG_S 86400.0
#define CACHE_BRIEF_S 1.0
/* Python and stdio read this much at a time. */
#define PREFERRED_IO_BYTES (128 * 1024)
#define DOT_COOKIES 2

#define OPERATION(name) __typeof__(*((struct fuse_lowlevel_ops *)0)->name) op_##name
OPERATION(lookup);
OPERATION(forget);
OPERATION(getattr);
OPERATION(readlink);
OPERATION(statfs);
OPERATION(setattr);
OPERATION(opendir);
OPERATION(readdir);
OPERATION(readdirplus);
OPERATION(fsyncdir);
OPERATION(create);
OPERATION(mknod);
OPERATION(mkdir);
OPERATION(symlink);
OPERATION(link);
OPERATION(unlink);
OPERATION(rmdir);
OPERATION(rename);
OPERATION(open);
OPERATION(flush);
OPERATION(release);
OPERATION(read);
OPERATION(write);
OPERATION(fsync);
OPERATION(fallocate);
OPERATION(lseek);
OPERATION(ioctl);
OPERATION(getxattr);
OPERATION(setxattr);
OPERATION(listxattr);
OPERATION(removexattr);

/* An inode that the kernel knows: -ESTALE if it is gone, which has the kernel look the path up again, and
 * -EROFS if it is a version's. */
int lookup_inode(struct request *request, uint64_t ino, struct inode *ret);
/* Its attributes, and for how long the kernel may keep them and its name. */
int lookup_describe(struct request *request, uint64_t ino, struct fuse_entry_param *ret);
int lookup_reply_entry(struct request *request, uint64_t parent, const char *name, uint64_t ino);
int lookup_reply_attributes(struct request *request, uint64_t ino);

/* Loads a directory that is about to change, which must be fully listed first (I7). */
int parent_load(struct request *request, uint64_t ino, struct inode *ret);
/* The key of `name` there, for an inode of this mode. The caller frees it. */
int parent_key(struct request *request, const struct inode *parent, const char *name, uint32_t mode,
	       char **ret);
/* The same for a name that is being given, which is refused if the cold tier could never hold it. */
int parent_new_key(struct request *request, const struct inode *parent, const char *name, uint32_t mode,
		   char **ret);

/* Takes one name from an inode, and puts the inode. The caller puts `parent`, and commits. */
int remove_name(struct request *request, struct inode *parent, const struct entry *entry,
		struct inode *inode);
/* Call once that transaction has ended, and before replying. */
void remove_finish(struct request *request, const struct inode *inode);

/* Adds a handle, with open(2)'s flags. */
int handle_open(struct request *request, uint64_t ino, int flags, struct kernel_opened *ret);
/* Replies with `reply`, and drops the handle if the caller is no longer waiting. */
int handle_reply(struct request *request, uint64_t fh, const void *reply, size_t bytes);

/* Clears set-user-ID and set-group-ID, as a write by an unprivileged caller does. */
int setattr_drop_privileges(struct request *request, uint64_t ino);

/* For paths with shared consistency (mover/cluster/consistency.h). Where `name` is NULL, the inode itself is
 * meant. */
bool sharing_concerns(struct request *request, uint64_t ino);
bool sharing_concerns_name(struct request *request, uint64_t parent, const char *name);
void sharing_limit_caching(struct request *request, uint64_t parent, const char *name,
			   struct fuse_entry_param *entry);
int sharing_check(struct request *request, uint64_t parent, const char *name);
int sharing_relist(struct request *request, uint64_t ino, const char *name, bool deep, enum wait_reason step);
int sharing_publish(struct request *request, uint64_t ino, const char *name, bool is_directory,
		    enum wait_reason step);

/* For inodes of dataset versions. `add` returns false when it has no more room. */
int frozen_describe(struct request *request, uint64_t ino, struct fuse_entry_param *ret);
int frozen_reply_lookup(struct request *request, uint64_t parent, const char *name);
int frozen_reply_link(struct request *request, uint64_t ino);
typedef bool frozen_add_fn(void *arg, const char *name, const struct fuse_entry_param *entry,
			   uint64_t cookie);
int frozen_list(struct request *request, uint64_t ino, uint64_t after, frozen_add_fn *add, void *arg);
