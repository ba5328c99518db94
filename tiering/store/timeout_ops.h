/* timeout_ops: each call of a directory store, with its arguments copied so that timeout.h can abandon it. */
#pragma once

#include "directory.h"

/* Wraps the store's table. Calls on a local filesystem go straight through. */
void timeout_install(struct directory *directory, const struct store_setup *setup);
