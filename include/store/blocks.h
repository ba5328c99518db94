/* blocks: how much of a disk a file takes, also on ZFS.
 *
 * ZFS counts a write in st_blocks only once it has gone to disk, seconds later. Until then, looking for the
 * file's holes waits for the whole pool, and older releases find holes that are not there. Its fallocate
 * succeeds, and reserves nothing.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* Raises st_blocks by what may not be counted yet. `fd` is anything on the file's filesystem. */
void blocks_correct(int fd, struct stat *st);
/* Whether the file has holes that are worth seeking. Fills in `ret`, corrected. */
bool blocks_have_holes(int fd, struct stat *ret);
/* Grows a file from `size_bytes` to `wanted_bytes`, with blocks that it keeps. Its new bytes are arbitrary.
 */
int blocks_reserve(int fd, uint64_t size_bytes, uint64_t wanted_bytes);
