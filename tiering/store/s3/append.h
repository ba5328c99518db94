/* append: puts a file that has only grown, by having the server copy the parts that it holds already. */
#pragma once

#include "multipart.h"

/* `start` has the object's headers. -EOPNOTSUPP: nothing was changed, and the file has to be sent whole.
 * *ret_parts_refused is then set if the server may have no part copies at all. */
int s3_append(const struct s3_upload *whole, struct s3_call *start, struct store_prefix *prefix,
	      bool *ret_parts_refused, char ret_version[VERSION_BYTES], struct error *err);
