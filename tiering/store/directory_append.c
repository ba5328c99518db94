#include "directory_append.h"

#include "base/crash.h"
#include "directory_attributes.h"
#include "directory_fill.h"
#include "directory_publish.h"
#include "directory_read.h"
#include "directory_stage.h"
#include "directory_version.h"
#include "store/checksum.h"

#include <inttypes.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <xxhash.h>

#define HEADER_BYTES 4096
#define HEADER_NUMBERS 8
#define JOURNAL_FORMAT 1

/* The file as it was. */
struct header {
	uint64_t size_bytes;
	struct checksum sum;
	struct attributes attributes;
	char write_id[WRITE_ID_BYTES];
};

static uint64_t chunk_start_bytes(uint64_t offset_bytes)
{
	return offset_bytes / CHUNK_BYTES * CHUNK_BYTES;
}

static uint64_t journal_offset_bytes(uint64_t old_bytes, uint64_t offset_bytes)
{
	return HEADER_BYTES + offset_bytes - chunk_start_bytes(old_bytes);
}

static char *journal_name(const struct directory *directory, const char *key)
{
	XXH128_hash_t hash = XXH3_128bits(key, strlen(key));
	return g_strdup_printf("append%s%016" PRIx64 "%016" PRIx64, directory->node_prefix,
			       (uint64_t)hash.high64, (uint64_t)hash.low64);
}

static int journal_write_header(int fd, const struct store_prefix *prefix)
{
	const struct attributes *old = &prefix->object->attributes;
	char text[HEADER_BYTES] = "";
	snprintf(text, sizeof(text), "%x %" PRIx64 " %" PRIx64 " %" PRIx64 " %x %x %x %" PRIx64 " %s\n",
		 JOURNAL_FORMAT, prefix->object->size_bytes, prefix->sum.low, prefix->sum.high, old->mode,
		 old->uid, old->gid, (uint64_t)old->mtime_ns, prefix->write_id);
	return transfer_write(fd, text, sizeof(text), 0);
}

static int journal_read_header(int fd, struct header *ret)
{
	char text[HEADER_BYTES + 1] = "", *rest = text;
	uint64_t numbers[HEADER_NUMBERS];
	TRY(transfer_read(fd, text, HEADER_BYTES, 0));
	for (int i = 0; i < HEADER_NUMBERS; i++)
		numbers[i] = g_ascii_strtoull(rest, &rest, 16);
	*ret = (struct header){numbers[1],
			       {numbers[2], numbers[3]},
			       {numbers[4], numbers[5], numbers[6], (int64_t)numbers[7]}};
	g_strlcpy(ret->write_id, g_strstrip(rest), sizeof(ret->write_id));
	return numbers[0] == JOURNAL_FORMAT ? 0 : -EPROTO;
}

/* Durably, or a power cut could bring it back to undo an append that has been reported. */
static int journal_remove(int folder_fd, const char *name)
{
	return (AS_OWNER(folder_fd, unlinkat(folder_fd, name, 0)) < 0 && errno != ENOENT) ||
			       fsync(folder_fd) < 0
		       ? -errno
		       : 0;
}

/* 1 if the file's bytes up to `end_bytes` are those of the journal, as far back as that goes. A power cut may
 * leave zeros for new ones. */
static int journal_matches(struct directory *directory, int journal_fd, uint64_t old_bytes, int fd,
			   uint64_t end_bytes)
{
	AUTO_BUFFER struct buffer *buffer = budget_take(directory->budget, 2 * CHUNK_BYTES, BUDGET_WAIT);
	char *ours = buffer->data, *found = buffer->data + CHUNK_BYTES;
	for (uint64_t at = chunk_start_bytes(old_bytes); at < end_bytes; at += CHUNK_BYTES) {
		size_t bytes = MIN(CHUNK_BYTES, end_bytes - at);
		int r = transfer_read(journal_fd, ours, bytes, journal_offset_bytes(old_bytes, at));
		if (r == 0)
			r = transfer_read(fd, found, bytes, at);
		if (r < 0)
			return r == -ENODATA ? 0 : r;
		for (size_t i = 0; i < bytes; i++)
			if (found[i] != ours[i] && (found[i] || at + i < old_bytes))
				return 0;
	}
	return 1;
}

static bool append_may_change(const struct stat *st)
{
	return S_ISREG(st->st_mode) && st->st_nlink == 1 && (geteuid() == 0 || geteuid() == st->st_uid);
}

/* Cuts the file back, unless someone else has changed it or linked it since (I7). */
static int append_undo(struct directory *directory, const char *key, int journal_fd, struct error *err)
{
	struct header old;
	int r = journal_read_header(journal_fd, &old);
	if (r == -EPROTO)
		return error_set(err, -EIO, "a newer tierfs was appending to %s/%s; upgrade tierfs",
				 directory->store.name, key);
	struct stat st = {0};
	struct object now;
	if (r < 0)
		return directory_fail(directory, r, "undo an append to", key, err);
	r = directory_stat(&directory->store, key, &now, NULL, err);
	if (r < 0 || !S_ISREG(now.attributes.mode) || now.size_bytes < old.size_bytes)
		return r == -ENOENT ? 0 : r;
	AUTO_CLOSE int fd = directory_open_key(directory, key, strlen(key), O_RDWR | O_NONBLOCK | O_NOCTTY);
	if (fd == -EACCES || fd == -EPERM || (fd >= 0 && (fstat(fd, &st) < 0 || !append_may_change(&st))))
		return 0;
	r = fd < 0 ? fd : journal_matches(directory, journal_fd, old.size_bytes, fd, now.size_bytes);
	if (r <= 0)
		return r ? directory_fail(directory, r, "undo an append to", key, err) : 0;

	struct checksum sum;
	TRY(transfer_run(&(struct transfer){fd, -1, old.size_bytes, directory->budget}, &sum, err));
	if (!checksum_equal(&sum, &old.sum) || directory_still(directory, fd, key, now.version, NULL) < 0)
		return 0;
	memcpy(old.attributes.acls, now.attributes.acls, sizeof(old.attributes.acls));
	if (ftruncate(fd, (off_t)old.size_bytes) < 0)
		return directory_fail(directory, -errno, "undo an append to", key, err);
	return directory_finish_file(directory, fd, &(struct store_change){key, old.attributes, old.write_id},
				     &now, err);
}

static int append_settle(struct directory *directory, const char *key, struct error *err)
{
	g_autofree char *name = journal_name(directory, key);
	AUTO_CLOSE int folder_fd =
		directory_open_key(directory, STAGE_KEY, strlen(STAGE_KEY), O_RDONLY | O_DIRECTORY);
	AUTO_CLOSE int fd =
		folder_fd < 0 ? -1
			      : AS_OWNER(folder_fd, openat(folder_fd, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC));
	int r = folder_fd < 0 ? folder_fd : fd < 0 ? -errno : 0;
	if (r < 0) /* Nothing of ours is in a tmp that another user made. */
		return r == -ENOENT || r == -EACCES ? 0 : directory_fail(directory, r, "examine", key, err);
	struct stat st;
	/* Whoever has the lock is appending now, or has just removed it. */
	if (flock(fd, LOCK_EX | LOCK_NB) < 0 || (fstat(fd, &st) == 0 && !st.st_nlink))
		return 0;
	TRY(append_undo(directory, key, fd, err));
	r = journal_remove(folder_fd, name);
	return r < 0 ? directory_fail(directory, r, "undo an append to", key, err) : 0;
}

int directory_stat_settled(struct store *store, const char *key, struct object *ret,
			   struct store_details *ret_details, struct error *err)
{
	struct directory *directory = directory_of(store);
	if (directory->away)
		TRY(directory_begin(directory, key, err));
	if (!store->read_only && !key_is_directory(key))
		TRY(append_settle(directory, key, err));
	return directory_stat(store, key, ret, ret_details, err);
}

static bool append_clone(int from_fd, int to_fd)
{
	return ioctl(to_fd, FICLONE, from_fd) == 0;
}

uint64_t directory_clone_prefix(struct directory *directory, struct store_prefix *prefix, int fd)
{
	if (!prefix || prefix->object->size_bytes < STORE_PREFIX_BYTES_MIN)
		return 0;
	struct stat st;
	const char *version = prefix->object->version;
	AUTO_CLOSE int from_fd = directory_open_version(directory, prefix->key, version, &st, NULL);
	if (from_fd >= 0 && append_clone(from_fd, fd) &&
	    directory_still(directory, from_fd, prefix->key, version, NULL) == 0)
		return prefix->reused_bytes = chunk_start_bytes(prefix->object->size_bytes);
	(void)!ftruncate(fd, 0); /* If this fails, so will the writes. */
	return 0;
}

/* Opens the prefix for appending, and keeps other nodes from doing so; or gives a negative number. */
static int append_open(struct directory *directory, const struct store_change *change,
		       const struct store_source *source)
{
	const struct store_prefix *prefix = source->prefix;
	/* Nodes that share a file must never see part of a change. And the new bytes are written twice. */
	if (!prefix || !change->expected || change->contended || !g_str_equal(prefix->key, change->key) ||
	    prefix->object->size_bytes < MAX(STORE_PREFIX_BYTES_MIN, source->size_bytes / 2))
		return -1;
	struct stat st;
	AUTO_CLOSE int fd = directory_open_key(directory, change->key, strlen(change->key),
					       O_RDWR | O_APPEND | O_NONBLOCK | O_NOCTTY);
	if (fd < 0 || fstat(fd, &st) < 0 || !append_may_change(&st) || flock(fd, LOCK_EX | LOCK_NB) < 0)
		return -1;
	return scope_take_fd(&fd);
}

/* Fills the stage, and makes it the journal. */
static int append_prepare(struct stage *stage, const char *name, int journal_fd,
			  const struct store_change *change, const struct store_source *source, int fd,
			  struct error *err)
{
	struct directory *directory = stage->directory;
	const struct object *old = source->prefix->object;
	TRY(directory_fill_from(directory, change, source, chunk_start_bytes(old->size_bytes), journal_fd,
				HEADER_BYTES, err));
	int r = journal_write_header(journal_fd, source->prefix);
	if (r == 0)
		r = fsync(journal_fd) < 0
			    ? -errno
			    : journal_matches(directory, journal_fd, old->size_bytes, fd, old->size_bytes);
	if (r <= 0)
		return r ? directory_fail(directory, r, "write", change->key, err) : -EOPNOTSUPP;

	struct stat st;
	TRY(directory_proceed(directory, change, 0, err));
	TRY(directory_still(directory, fd, change->key, old->version, err));
	if (fstat(fd, &st) < 0 || !append_may_change(&st))
		return -EOPNOTSUPP;
	if (AS_OWNER(stage->fd, renameat(stage->fd, stage->name, stage->fd, name)) < 0 ||
	    fsync(stage->fd) < 0)
		return directory_fail(directory, -errno, "write", change->key, err);
	return 0;
}

/* O_APPEND keeps it from overwriting what someone else adds at the same time (I7). */
static int append_write(struct directory *directory, int journal_fd, const struct store_source *source,
			int fd)
{
	uint64_t old_bytes = source->prefix->object->size_bytes;
	AUTO_BUFFER struct buffer *buffer = budget_take(directory->budget, CHUNK_BYTES, BUDGET_WAIT);
	for (uint64_t at = old_bytes; at < source->size_bytes; at += CHUNK_BYTES) {
		size_t bytes = MIN(CHUNK_BYTES, source->size_bytes - at);
		TRY(transfer_read(journal_fd, buffer->data, bytes, journal_offset_bytes(old_bytes, at)));
		TRY(transfer_write(fd, buffer->data, bytes, at));
	}
	return 0;
}

static int append_publish(struct directory *directory, const struct place *place, int journal_fd,
			  const struct store_change *change, const struct store_source *source, int fd,
			  struct object *ret, struct error *err)
{
	CRASH_POINT("directory.journaled");
	TRY(directory_still(directory, fd, change->key, source->prefix->object->version, err));
	int r = append_write(directory, journal_fd, source, fd);
	if (r < 0)
		return directory_fail(directory, r, "append to", change->key, err);
	CRASH_POINT("directory.appended");
	struct object now;
	if (directory_look(directory, fd, "", &now) == 0 && now.size_bytes != source->size_bytes)
		return directory_stale(directory, change->key, err);
	TRY(directory_finish_file(directory, fd, change, ret, err));
	CRASH_POINT("directory.extended");
	return place_expect(directory, place, ret, err);
}

int directory_append(struct directory *directory, const struct place *place,
		     const struct store_change *change, const struct store_source *source, struct object *ret,
		     struct error *err)
{
	AUTO(stage_end) struct stage stage = {0};
	AUTO_CLOSE int fd = append_open(directory, change, source);
	if (fd < 0 || !stage_begin_private(directory, place, &stage))
		return -EOPNOTSUPP;
	g_autofree char *name = journal_name(directory, change->key);
	AUTO_CLOSE int journal_fd =
		AS_OWNER(stage.fd, openat(stage.fd, stage.name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	if (journal_fd < 0)
		return -EOPNOTSUPP;
	/* A clone can be published in one step, which is better. */
	int r = append_clone(fd, journal_fd) || flock(journal_fd, LOCK_EX) < 0
			? -EOPNOTSUPP
			: append_prepare(&stage, name, journal_fd, change, source, fd, err);
	TRY(r);

	struct object made;
	r = append_publish(directory, place, journal_fd, change, source, fd, &made, err);
	if (r < 0) {
		if (append_undo(directory, change->key, journal_fd, &(struct error){""}) == 0)
			journal_remove(stage.fd, name);
		return r == -EOPNOTSUPP ? -EIO : r;
	}
	if ((r = journal_remove(stage.fd, name)) < 0)
		return directory_fail(directory, r, "append to", change->key, err);
	source->prefix->reused_bytes = chunk_start_bytes(source->prefix->object->size_bytes);
	*ret = made;
	return 0;
}
