/* probe: finds out which conditions the server honours, by trying them on keys of our own.
 *
 * Some servers accept a condition and ignore it, so nothing less tells.
 */
#pragma once

#include "s3.h"

/* Returns once the features are as well known as they can be for now. */
void s3_probe(struct s3 *s3);
/* Adds to `object` why the last probe did not finish, if it did not. */
void s3_probe_describe(struct s3 *s3, json_t *object);
