/* setattr: sizes, modes, ACLs, owners and times. Doing one of these twice is harmless. */
#pragma once

#include "base/acl.h"
#include "engine/call.h"

#include <sys/stat.h>

int setattr_run(struct call *call, uint64_t ino, const struct stat *wanted, unsigned set);
/* Takes an extended attribute's value; with no bytes, it removes the ACL. */
int setattr_acl(struct call *call, uint64_t ino, enum acl_kind kind, const char *value, size_t bytes);
/* Clears set-user-ID and set-group-ID, as a write by an unprivileged caller does. */
int setattr_drop_privileges(struct call *call, uint64_t ino);
