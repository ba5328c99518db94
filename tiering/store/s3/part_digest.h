/* part_digest: the digest by which the server checks the bytes of a part.
 *
 * Every server checks an MD5, but making one costs more than all the rest of an upload. Current processors
 * make a SHA-256 several times as fast. So that is signed in its place, once the server has refused a wrong
 * one.
 */
#pragma once

#include "s3.h"

/* Finds out, unless it is known, by a try at the first part of the upload that `query` names. */
void s3_part_digest_probe(struct s3 *s3, const GString *key, const char *query);
/* Runs `call` with `body`. */
int s3_part_digest_send(struct s3 *s3, struct s3_call *call, const void *body, size_t bytes,
			struct error *err);
