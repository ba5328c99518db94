/* plan_entry: the text of a plan's entry that names part of a file, "PATH OFFSET LENGTH". Pure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct file_range {
	uint64_t ino, offset_bytes, bytes;
};

static inline uint64_t file_range_end(const struct file_range *range)
{
	return range->offset_bytes + range->bytes;
}

static inline bool file_ranges_overlap(const struct file_range *a, const struct file_range *b)
{
	return a->ino == b->ino && a->offset_bytes < file_range_end(b) && b->offset_bytes < file_range_end(a);
}

/* If `text` ends in two numbers, each after spaces or tabs, returns the length of the path before them and
 * gives them in `ret`, with no inode. Otherwise 0. A file may have such a name, and that meaning comes first.
 */
size_t plan_entry_parse_range(const char *text, struct file_range *ret);
