/* write: put and copy. */
#pragma once

#include "s3.h"

int s3_may_write(struct s3 *s3, struct error *err);
/* Turns the result of a change's requests into the store's. Some servers answer expired or revoked keys with
 * a plain denial, so -EACCES stands only if the keys can still list the bucket. */
int s3_confirm_denial(struct s3 *s3, int result, struct error *err);
int s3_put(struct store *store, const struct store_change *change, const struct store_source *source,
	   struct object *ret, struct error *err);
int s3_copy(struct store *store, const struct store_change *change, const char *from_key,
	    const struct object *from, bool moving, struct object *ret, struct error *err);
