/* credentials: finds keys where the AWS CLI does, and keeps them fresh.
 *
 * Locking  Any thread may call. One fetches at a time; the others go on with the old keys while those last.
 * Secrets  No message holds a key, a token, or anything that a source printed.
 */
#pragma once

#include "access_keys.h"
#include "source_request.h"

struct s3_credentials;

/* Fetches nothing yet. */
struct s3_credentials *s3_credentials_new(const struct s3_sources *sources);
void s3_credentials_free(struct s3_credentials *credentials);
/* Gives a copy. -EACCES if there are none, and -EHOSTUNREACH if their source is unreachable. */
int s3_credentials_get(struct s3_credentials *credentials, struct s3_keys *ret, struct error *err);
/* The server refused the keys, so the next call asks their source again. */
void s3_credentials_doubt(struct s3_credentials *credentials);
