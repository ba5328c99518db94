/* conditions: conditional writes, so that a change replaces only what it has seen (I7). */
#pragma once

#include "s3.h"

int s3_proceed(struct s3 *s3, const struct store_change *change, uint64_t sent_bytes, struct error *err);
/* Runs the call that makes a change visible, so that it replaces only what the change expects (I7). */
int s3_publish(struct s3 *s3, const struct store_change *change, struct s3_call *call, struct error *err);
/* Whether the server refuses to copy a source that is not the version named. */
bool s3_conditions_cover_source(struct s3 *s3);
/* Has a DELETE remove only this version, if the server can do that. */
bool s3_conditions_add_to_delete(struct s3 *s3, struct s3_call *call, const char *version);
