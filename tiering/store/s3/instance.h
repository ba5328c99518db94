/* instance: the keys of an EC2 instance's role, by IMDSv2. */
#pragma once

#include "access_keys.h"
#include "source_request.h"

/* The settings must have a metadata_url. */
int s3_keys_from_instance(const struct s3_sources *sources, struct s3_keys *ret, struct error *err);
