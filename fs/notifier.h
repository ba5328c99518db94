/* notifier: has the kernel drop what the index's stale records name. Its thread holds no lock meanwhile. */
#pragma once

#include "engine/progress.h"
#include "filesystem.h"

void notifier_open(struct filesystem *fs);
void notifier_start(struct filesystem *fs);
/* Records that it has not finished with stay for the next worker. */
void notifier_stop(struct filesystem *fs);
void notifier_close(struct filesystem *fs);

/* The engine's hook, with the filesystem as `arg`. */
void notifier_wake(void *arg);
/* Returns once the kernel has heard of every record so far, or -ECANCELED. */
int notifier_drain(struct filesystem *fs, struct progress *progress);
