#include "directory_version.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#define LOOK_MASK (STATX_BASIC_STATS | STATX_BTIME)

/* The hex digits of each field of a stamp. With the longest stem, they fill VERSION_BYTES. */
#define CHANGED_DIGITS 14
#define BORN_DIGITS 11
#define ROOT_DIGITS 6
#define ATTRIBUTES_DIGITS 4
#define STAMP_DIGITS (CHANGED_DIGITS + BORN_DIGITS + ROOT_DIGITS + ATTRIBUTES_DIGITS)
/* The lowest bit of `attributes`: the file has other names, through which its ctime may move. */
#define LINKED 1

struct parsed {
	uint64_t inode;
	char shape[VERSION_BYTES]; /* Size and mtime. */
	bool stamped;
	uint64_t changed_us, born_ms, root, attributes; /* A time is 0 if it is not known. */
};

static uint64_t fit(uint64_t value, int digits)
{
	return value & ((UINT64_C(1) << 4 * digits) - 1);
}

static uint64_t timestamp_us(struct statx_timestamp time)
{
	return (uint64_t)time.tv_sec * G_USEC_PER_SEC + time.tv_nsec / 1000;
}

static uint64_t born_us(const struct statx *file)
{
	return file->stx_mask & STATX_BTIME ? timestamp_us(file->stx_btime) : 0;
}

void directory_version_begin(struct directory *directory, int root_fd)
{
	struct statx root = {0};
	statx(root_fd, "", AT_EMPTY_PATH, LOOK_MASK, &root);
	const uint64_t identity[] = {GUINT64_TO_LE(directory->ignores_inodes ? 0 : root.stx_ino),
				     GUINT64_TO_LE(born_us(&root))};
	uint64_t hash = XXH3_64bits(identity, sizeof(identity));
	if (directory->store.origin.root != hash)
		directory->store.origin = (struct store_origin){hash, clock_wall_ns()};
}

static void version_make(const struct directory *directory, const struct statx *file, char ret[VERSION_BYTES])
{
	const uint32_t attributes[] = {GUINT32_TO_LE(file->stx_mode), GUINT32_TO_LE(file->stx_uid),
				       GUINT32_TO_LE(file->stx_gid)};
	uint64_t hash = XXH3_64bits(attributes, sizeof(attributes)) << 1 | (file->stx_nlink > 1 ? LINKED : 0);
	g_snprintf(ret, VERSION_BYTES,
		   "%llx-%llx-%llx.%x" VERSION_STAMP_MARK "%0*" PRIx64 "%0*" PRIx64 "%0*" PRIx64 "%0*" PRIx64,
		   directory->ignores_inodes ? 0 : file->stx_ino, file->stx_size, file->stx_mtime.tv_sec,
		   file->stx_mtime.tv_nsec, CHANGED_DIGITS,
		   directory->is_fat ? 0 : fit(timestamp_us(file->stx_ctime), CHANGED_DIGITS), BORN_DIGITS,
		   fit(born_us(file) / 1000, BORN_DIGITS), ROOT_DIGITS,
		   fit(directory->store.origin.root, ROOT_DIGITS), ATTRIBUTES_DIGITS,
		   fit(hash, ATTRIBUTES_DIGITS));
}

int directory_look(struct directory *directory, int fd, const char *name, struct object *ret)
{
	struct statx file = {0};
	*ret = (struct object){0};
	TRY(AS_OWNER(fd, statx(fd, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH, LOOK_MASK,
			       &file)));
	struct timespec mtime = {file.stx_mtime.tv_sec, file.stx_mtime.tv_nsec};
	ret->attributes =
		(struct attributes){file.stx_mode, file.stx_uid, file.stx_gid, clock_from_timespec(mtime)};
	ret->size_bytes = S_ISDIR(file.stx_mode) ? 0 : file.stx_size;
	if (S_ISDIR(file.stx_mode))
		g_strlcpy(ret->version, "dir", sizeof(ret->version));
	else if (S_ISREG(file.stx_mode) || S_ISLNK(file.stx_mode))
		version_make(directory, &file, ret->version);
	return 0;
}

static uint64_t take_digits(const char **text, int digits)
{
	uint64_t value = 0;
	while (digits--)
		value = value << 4 | (g_ascii_xdigit_value(*(*text)++) & 15);
	return value;
}

static bool version_parse(const char *version, struct parsed *ret)
{
	char *shape;
	*ret = (struct parsed){.inode = g_ascii_strtoull(version, &shape, 16)};
	if (*shape != '-')
		return false;
	size_t bytes = directory_stem_bytes(shape);
	g_strlcpy(ret->shape, shape, MIN(bytes + 1, sizeof(ret->shape)));
	if (!shape[bytes])
		return true;
	const char *stamp = shape + bytes + 1;
	if (strlen(stamp) != STAMP_DIGITS)
		return false;
	ret->stamped = true;
	ret->changed_us = take_digits(&stamp, CHANGED_DIGITS);
	ret->born_ms = take_digits(&stamp, BORN_DIGITS);
	ret->root = take_digits(&stamp, ROOT_DIGITS);
	ret->attributes = take_digits(&stamp, ATTRIBUTES_DIGITS);
	return true;
}

void directory_allow_links(char *version)
{
	struct parsed parsed;
	if (version_parse(version, &parsed) && parsed.stamped)
		g_snprintf(version + strlen(version) - ATTRIBUTES_DIGITS, ATTRIBUTES_DIGITS + 1, "%0*" PRIx64,
			   ATTRIBUTES_DIGITS, parsed.attributes | LINKED);
}

static bool equal_if_known(uint64_t one, uint64_t other)
{
	return !one || !other || one == other;
}

static bool parsed_same_file(const struct parsed *seen, const struct parsed *now)
{
	return equal_if_known(seen->inode, now->inode) && equal_if_known(seen->born_ms, now->born_ms);
}

bool directory_same_file(const char *before, const char *after)
{
	struct parsed seen, now;
	return version_parse(before, &seen) && version_parse(after, &now) &&
	       g_str_equal(seen.shape, now.shape) && parsed_same_file(&seen, &now);
}

static enum likeness likeness_of_changed(const struct parsed *seen, const struct parsed *now)
{
	return seen->attributes != now->attributes || seen->attributes & LINKED ? LIKENESS_PRESUMED
										: LIKENESS_REWRITTEN;
}

/* `seen` is from another directory, or does not say. All that counts is what has happened to the file since
 * this node has known this one. */
static enum likeness likeness_since(const struct parsed *seen, const struct parsed *now, uint64_t since_us)
{
	bool as_released = !seen->stamped && parsed_same_file(seen, now);
	if (now->born_ms > since_us / 1000)
		return LIKENESS_REPLACED;
	if (now->changed_us <= since_us)
		return as_released ? LIKENESS_SAME : LIKENESS_PRESUMED;
	if (seen->stamped)
		return likeness_of_changed(seen, now);
	return as_released || now->born_ms ? LIKENESS_PRESUMED : LIKENESS_REPLACED;
}

enum likeness directory_compare(struct directory *directory, const char *seen_version,
				const char *now_version)
{
	struct parsed seen, now;
	if (g_str_equal(seen_version, now_version))
		return LIKENESS_SAME;
	if (!version_parse(seen_version, &seen) || !version_parse(now_version, &now) ||
	    !g_str_equal(seen.shape, now.shape))
		return LIKENESS_NONE;
	bool same_file = parsed_same_file(&seen, &now);
	if (!now.stamped)
		return same_file ? LIKENESS_SAME : LIKENESS_REPLACED;
	if (seen.stamped && same_file && seen.changed_us == now.changed_us)
		return LIKENESS_SAME;
	if (!seen.stamped || seen.root != now.root)
		return likeness_since(&seen, &now, (uint64_t)directory->store.origin.since_ns / 1000);
	return same_file ? likeness_of_changed(&seen, &now) : LIKENESS_REPLACED;
}
