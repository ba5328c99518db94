/* conditions: conditional writes, so that a change replaces only what it has seen (I7). */
#pragma once

#include "s3.h"

int s3_proceed(struct s3 *s3, const struct store_change *change, uint64_t sent_bytes, struct error *err);
/* Runs the call that makes a change visible, so that it replaces only what the change expects (I7). */
int s3_publish(struct s3 *s3, const struct store_change *change, struct s3_call *call, struct error *err);
/* Has a call apply only to this version, or for NULL to a free key, if the server is known to have `feature`.
 */
bool s3_conditions_add(struct s3 *s3, struct s3_call *call, enum s3_feature feature, const char *version);
/* Runs a call whose last header is a condition, and again without it if the server refuses that header. */
int s3_conditions_try(struct s3 *s3, struct s3_call *call, enum s3_feature feature, struct error *err);
