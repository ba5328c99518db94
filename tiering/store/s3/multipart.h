/* multipart: sends an object's bytes, from a file or from another object, whole or in parallel parts. */
#pragma once

#include "s3.h"

#define S3_PART_BYTES_MIN (UINT64_C(8) << 20)
#define S3_PART_BYTES_MAX (UINT64_C(5) << 30)

struct s3_upload {
	struct s3 *s3;
	const struct store_change *change;
	const GString *key;
	uint64_t size_bytes;
	int fd;                  /* The source of what `from` does not cover. */
	const GString *from_key; /* With `from`, the source of a copy. */
	const struct object *from;
	bool relayed;                /* The copy is read and sent back, not made by the server. */
	const char *data;            /* If set, the source in place of `fd`. */
	struct checksum *chunk_sums; /* As in struct store_source. */
};

/* Sends some of the upload's bytes with `call`, as a whole object or as a part, and gives their ETag.
 * Here and below, -EOPNOTSUPP means that the server refused to copy in this way. */
int s3_send_range(const struct s3_upload *upload, struct s3_call *call, uint64_t offset_bytes, uint64_t bytes,
		  char ret_version[VERSION_BYTES], struct error *err);
bool s3_may_copy_parts(const struct s3 *s3, const GString *from_key);
/* The size of every part but the last, given a limit on their number. */
uint64_t s3_part_bytes(uint64_t size_bytes, uint64_t part_bytes_min, unsigned parts_max);
/* Whole or in parts, as its size asks. `call` has the object's headers. */
int s3_send(const struct s3_upload *upload, struct s3_call *call, char ret_version[VERSION_BYTES],
	    struct error *err);
/* `start` has the object's headers. */
int s3_multipart(const struct s3_upload *upload, struct s3_call *start, uint64_t part_bytes_min,
		 char ret_version[VERSION_BYTES], struct error *err);
