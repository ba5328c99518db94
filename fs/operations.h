/* operations: what libfuse calls. Each file of them turns requests into calls to the engine, and replies. */
#pragma once

#include <fuse_lowlevel.h>

#define OPERATION(name) __typeof__(*((struct fuse_lowlevel_ops *)0)->name) op_##name
