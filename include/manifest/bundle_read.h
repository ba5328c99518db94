/* bundle_read: reading and checking a bundle. */
#pragma once

#include "manifest/bundle.h"

/* -EBADMSG if it is cut short, altered, incomplete or unsafe; -EPROTO if it is of a newer format. */
int bundle_read(const struct bundle_reading *reading, struct version_header *ret_version_header,
		struct sha256 *ret_fingerprint, struct error *err);
