/* part_digest: parts that the server checks by their signed SHA-256.
 *
 * Every server checks an MD5, but making one costs more than all the rest of an upload. Current processors
 * make a SHA-256 several times as fast. So that takes its place, once the server has refused a wrong one.
 */
#pragma once

#include "s3.h"

/* Finds out, unless it is known, by a try at the first part of the upload that `query` names. */
void s3_part_digest_probe(struct s3 *s3, const GString *key, const char *query);
/* Runs `call` with a range of `fd`, which is read twice and never held in memory. -EAGAIN if the bytes have
 * changed meanwhile or cannot be read, and -EOPNOTSUPP if the server may want an MD5. */
int s3_part_digest_send(struct s3 *s3, struct s3_call *call, int fd, uint64_t offset_bytes, uint64_t bytes,
			struct error *err);
