/* process: keys from a profile's credential_process. */
#pragma once

#include "access_keys.h"
#include "base/error.h"
#include <stdatomic.h>

int s3_keys_from_process(const char *command, const atomic_bool *stopping, struct s3_keys *ret,
			 struct error *err);
