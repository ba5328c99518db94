/* directory_filesystem: how the filesystem of a directory store differs from ext4. */
#pragma once

#include "directory.h"

/* Sets what its type tells, in the directory and its store. */
void filesystem_learn(struct directory *directory, int root_fd);

/* Whether it would keep a key's last name as it is. Does no I/O. */
bool filesystem_accepts(const struct directory *directory, const char *key);
/* Whether a name in the key leads to a file or directory that has it in another letter case. */
bool filesystem_has_other_case(struct directory *directory, const char *key);
/* Whether a name is one that NFS gives a deleted file while it is open. */
bool filesystem_hides(const struct directory *directory, const char *name);
/* Whether setting the file's mtime to `wanted_ns` would leave it as it is, on a clock as coarse as its own.
 */
bool filesystem_has_mtime(const struct stat *st, int64_t wanted_ns);
/* On a clock of whole seconds, waits out the one in which the file last changed. Until then a write could
 * leave its version as it is, and so pass for the bytes that were read before. */
void filesystem_await_tick(const struct stat *st);
