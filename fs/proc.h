/* proc: what /proc says about the thread that made a request. One outside our pid namespace has the id 0. */
#pragma once

#include "engine/caller.h"
#include "fs/kernel.h"

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))

/* The text of one of the thread's files, or "" if that cannot be read. The caller frees it. */
char *proc_read(uint32_t thread, const char *file);
/* Who made a request that has no reply yet. */
void proc_identify(const struct fuse_in_header *header, struct caller *ret);
/* The SIGNAL_BIT of each signal that is pending and not blocked. */
uint64_t proc_pending_signals(uint32_t thread);
/* 0 if it is unknown. */
uint32_t proc_parent(uint32_t thread);
