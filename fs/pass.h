/* pass: proof that the kernel let a user reach an inode, since anyone can guess an inode's number. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Chooses this worker's secret. Call it before the other. */
int pass_init(struct error *err);
/* Never negative. */
int64_t pass_for(uint32_t uid, uint64_t ino);
