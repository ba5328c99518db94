/* copy: makes an object from another's bytes, in the best way that the server takes. */
#pragma once

#include "former.h"
#include "multipart.h"

int s3_copy_object(struct s3_upload *upload, struct s3_former *source, char ret_version[VERSION_BYTES],
		   struct error *err);
