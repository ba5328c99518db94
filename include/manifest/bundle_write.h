/* bundle_write: writing a bundle. */
#pragma once

#include "manifest/bundle.h"

/* The fingerprint is the SHA-256 of SHA256SUMS, which covers all else. */
int bundle_write(struct bundle_writing *writing, struct sha256 *ret_fingerprint, struct error *err);
