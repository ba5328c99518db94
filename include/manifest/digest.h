/* digest: SHA-256, and the list of it that a bundle ends with. */
#pragma once

#include "manifest/bundle.h"

struct digest *digest_new(void);
void digest_add(struct digest *digest, const void *data, size_t bytes);

/* Also starts it again. */
struct sha256 digest_end(struct digest *digest);
void digest_free(struct digest *const *digest);

/* A member's line in SHA256SUMS, as sha256sum(1) writes it. The caller frees it. */
char *digest_line(const struct sha256 *sha256, const char *name);
