/* disk_life: whether the drives' page caches have lasted since an earlier worker had them.
 *
 * A cache lives as long as its filesystem's superblock. A mount does not: each new container has its own.
 */
#pragma once

#include "engine/core/engine.h"

/* The boot, and each drive's mount and superblock. What the first release stored has no superblocks. */
void disk_life_describe(struct engine *engine, char *ret, size_t capacity);

/* Makes a description that nothing has lasted since. */
void disk_life_forget(char *ret, size_t capacity);

/* Takes two descriptions. False unless it is sure. */
bool disk_life_has_lasted(const char *before, const char *now);
