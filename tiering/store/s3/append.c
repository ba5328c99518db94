#include "append.h"

#include "keys.h"
#include "object.h"

/* Parts are all of one size, as R2 demands. So the part in which the prefix ends is sent again. */
static uint64_t append_copied_bytes(const struct s3_upload *upload)
{
	uint64_t part_bytes = s3_part_bytes(upload->size_bytes, S3_PART_BYTES_MIN,
					    upload->s3->features.parts_max ?: S3_PARTS_MAX);
	uint64_t old_bytes = upload->from->size_bytes;
	return old_bytes == upload->size_bytes ? old_bytes : old_bytes / part_bytes * part_bytes;
}

int s3_append(const struct s3_upload *whole, struct s3_call *start, struct store_prefix *prefix,
	      bool *ret_parts_refused, char ret_version[VERSION_BYTES], struct error *err)
{
	struct s3 *s3 = whole->s3;
	g_autoptr(GString) from_key = NULL;
	struct s3_upload upload = *whole;
	upload.from = prefix->object;
	if (upload.from->size_bytes < STORE_PREFIX_BYTES_MIN || !append_copied_bytes(&upload) ||
	    s3_resolve(s3, prefix->key, &from_key, err) < 0 || !s3_may_copy_parts(s3, from_key))
		return -EOPNOTSUPP;
	upload.from_key = from_key;
	/* s3_multipart() looks only at the key itself, and a look also shows whether the source is encrypted.
	 */
	if (!g_string_equal(from_key, upload.key) &&
	    s3_expect(s3, from_key, upload.from, NULL, NULL, err) < 0)
		return -EOPNOTSUPP;

	int r = s3_multipart(&upload, start, S3_PART_BYTES_MIN, ret_version, err);
	if (r == 0) {
		prefix->reused_bytes = append_copied_bytes(&upload);
		s3_features_learn(&s3->features, FEATURE_PART_COPY, true);
	}
	*ret_parts_refused = r == -EOPNOTSUPP;
	/* The prefix may be archived, unreadable or gone. If the key itself is at fault, the put says so
	 * before it sends anything. */
	return r == -ENODATA || r == -EACCES || r == -ESTALE || r == -ENOENT || r == -EIO ? -EOPNOTSUPP : r;
}
