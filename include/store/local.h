/* local: the directory of copies on a hot or warm tier. It knows files, not what they are copies of.
 *
 * Locking  Any thread may call. Calls that fail for a sick disk return its errno and say nothing.
 */
#pragma once

#include "base/error.h"
#include "store/transfer.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#define LOCAL_COPIES "copies"
#define LOCAL_BLOCK_BYTES 4096

struct local_name {
	uint64_t content, serial;
};

/* In an xattr on each copy: enough to adopt it again if the index is lost. */
struct local_label {
	bool flushed;
	bool compressed;       /* The copy is frames. */
	uint64_t version_hash; /* These two only if flushed. */
	struct checksum sum;
	char key[1024]; /* The cold key; if unflushed, the path that the file last had. "" if too long. */
	uint32_t mode, uid, gid; /* Only if unflushed. */
};

struct local {
	char *path;
	int fd;
	atomic_bool has_leases; /* Without them a live mapping cannot be found, so passthrough is unsafe. */
	atomic_bool mtime_misses_mmap; /* A store through a mapping may leave the mtime as it was. */
};

/* Opens the folder `name` in a tier's directory, making it if need be. */
int local_open(const char *tier_path, const char *name, struct local **ret, struct error *err);
void local_close(struct local *local);

/* Return a descriptor. */
int local_create(struct local *local, struct local_name name);
int local_open_copy(struct local *local, struct local_name name, int flags);

int local_stat(struct local *local, struct local_name name, struct stat *ret);
void local_remove(struct local *local, struct local_name name);
int local_move(struct local *from, struct local_name old_name, struct local *to, struct local_name new_name);
/* Makes a new copy's directory entry durable. */
int local_sync_name(struct local *local, struct local_name name);
/* Calls `visit` for each copy until it returns false. Files that are not named like copies are skipped. */
int local_scan(struct local *local, bool (*visit)(void *arg, struct local_name name), void *arg);
/* Gives the path of everything that that skips. */
void local_scan_foreign(struct local *local, void (*visit)(void *arg, const char *path), void *arg);
/* The caller frees it. */
char *local_copy_path(struct local *local, struct local_name name);

/* Whether anything still has the copy open or mapped: for writing, or at all. The caller's own descriptors
 * count. The kernel sends RELEASE while a passthrough mapping lives on, so only this can tell (I9). */
bool local_in_use(struct local *local, struct local_name name, bool only_writing);

/* Best effort: a filesystem without xattrs only loses adoption. */
void local_set_label(int fd, const struct local_label *label);
int local_get_label(int fd, struct local_label *ret);
/* Whether its label says so, or it has bytes and no label (I2). `ret` is then all zero. */
bool local_may_be_unflushed(int fd, struct local_label *ret);
uint64_t local_version_hash(const char *version);

/* How far the index is known to have been synced, kept with the copies so that an index that has gone back
 * in time shows. Best effort; 0 if unknown. */
void local_set_synced_position(struct local *local, uint64_t position);
uint64_t local_get_synced_position(struct local *local);
/* Tells one mount from another; 0 if there is no such path. "" means `directory_fd` itself. */
uint64_t local_mount_id(int directory_fd, const char *path);

struct local_space {
	uint64_t total_bytes, free_bytes, free_files;
};
int local_space(struct local *local, struct local_space *ret);
/* Waits until that counts the blocks of removed copies as free. */
void local_settle_space(struct local *local);

static inline uint64_t local_disk_bytes(uint64_t size_bytes)
{
	return (size_bytes + LOCAL_BLOCK_BYTES - 1) / LOCAL_BLOCK_BYTES * LOCAL_BLOCK_BYTES;
}

/* Whether it has bytes, and none of them is waiting in the page cache. False before Linux 6.5. */
bool local_is_written_out(struct local *local, struct local_name name);
/* False if the page is on the disk only. Starts no read, which RWF_NOWAIT would. */
bool local_page_is_cached(int fd, uint64_t offset_bytes);
