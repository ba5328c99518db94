/* sources: the places that credentials come from, in the AWS CLI's order. */
#pragma once

#include "access_keys.h"
#include "source_request.h"

/* Asks the first source that is configured. The caller clears `ret` even after a failure. */
int s3_keys_fetch(const struct s3_sources *sources, struct s3_keys *ret, struct error *err);
/* Whether a container's token may be sent there: over TLS, to loopback, or to the ECS or EKS agent. */
bool s3_container_url_is_safe(const char *text);
