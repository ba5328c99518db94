/* sandbox: local-only mode, enforced by the kernel. */
#pragma once

#include "base/error.h"

/* From now on no thread or child of this process can make a socket other than a Unix one. */
int sandbox_forbid_network(struct error *err);
