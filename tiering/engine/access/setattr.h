/* setattr: sizes, modes, owners and times. Doing one of these twice is harmless. */
#pragma once

#include "engine/call.h"

#include <sys/stat.h>

int setattr_run(struct call *call, uint64_t ino, const struct stat *wanted, unsigned set);
/* Clears set-user-ID and set-group-ID, as a write by an unprivileged caller does. */
int setattr_drop_privileges(struct call *call, uint64_t ino);
