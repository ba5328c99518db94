/* former: the headers of a new object, and among them all that it keeps of the one that it succeeds.
 *
 * S3 cannot change one header, so a chmod, a rename or an append would lose what other clients have set.
 */
#pragma once

#include "s3.h"

/* Starts as zeroes, which stand for no object. */
struct s3_former {
	GString *key;
	struct object object;
	struct http_reply reply; /* To its HEAD. */
	bool same_bytes;
	char *tags; /* As x-amz-tagging takes them, once they have been read. */
};

void s3_former_clear(struct s3_former *former);
/* Looks at a copy's source, and fails unless it is that version. */
int s3_former_of_copy(struct s3 *s3, struct store_change *change, const char *from_key,
		      const struct object *from, struct s3_former *ret, struct error *err);
/* Looks at the file's earlier object, or else at the one that it replaces. There may be none to be seen. */
int s3_former_of_put(struct s3 *s3, struct store_change *change, struct s3_former *ret, struct error *err);
/* Where the ETag stays, only the object's time tells the node that wrote it of a change. That counts seconds,
 * so this waits if the object has only just come from another node. `reply` is to its HEAD. */
void s3_former_outlast(struct s3 *s3, const struct store_change *change, const struct http_reply *reply);
/* Gives the call that makes the object every header but its tags. */
int s3_former_add_headers(struct s3 *s3, struct s3_call *call, const struct store_change *change,
			  const struct s3_former *former, struct error *err);
/* For any call but a copy in one request, in which the server keeps them. */
int s3_former_add_tags(struct s3 *s3, struct s3_call *call, struct s3_former *former, struct error *err);
/* Adds to a denial that it may be about the tags, which are never dropped to get a change through. Returns
 * `result`. */
int s3_former_explain(const struct s3_former *former, int result, struct error *err);
