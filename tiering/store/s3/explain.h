/* explain: turns an error reply into an errno and a next step. */
#pragma once

#include "http.h"
#include "xml.h"

/* What an error reply means. `failure` is its Error element, or NULL. */
int s3_explain(const struct http_reply *reply, const struct xml *failure, struct error *err);
/* The region that an error reply says the bucket is in, or NULL. */
const char *s3_named_region(const struct http_reply *reply, const struct xml *failure);
bool s3_is_throttling(const struct http_reply *reply, const struct xml *failure);
bool s3_keys_were_refused(const struct xml *failure);
