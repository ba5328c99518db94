#include "copy.h"

#include "object.h"
#include "probe.h"

#include <string.h>

#define COPY_PART_BYTES (UINT64_C(128) << 20)
#define COPY_BYTES_MAX UINT64_C(5000000000)

enum copy_method {
	COPY_WHOLE,
	COPY_IN_PARTS,
	COPY_RELAYED, /* Read, and sent back. */
};

static int copy_by(struct s3_upload *upload, enum copy_method method, uint64_t part_bytes,
		   struct s3_former *source, char ret_version[VERSION_BYTES], struct error *err)
{
	struct s3 *s3 = upload->s3;
	AUTO_CALL struct s3_call call = {.method = "PUT", .key = upload->key};
	TRY(s3_former_add_headers(s3, &call, upload->change, source, err));
	if (method != COPY_WHOLE)
		TRY(s3_former_add_tags(s3, &call, source, err));
	upload->relayed = method == COPY_RELAYED;
	if (method == COPY_RELAYED)
		return s3_send(upload, &call, ret_version, err);
	if (method == COPY_IN_PARTS)
		return s3_multipart(upload, &call, part_bytes, ret_version, err);
	s3_call_header(&call, "x-amz-metadata-directive:REPLACE");
	return s3_send_range(upload, &call, 0, upload->size_bytes, ret_version, err);
}

static bool copy_is_possible(const struct s3_upload *upload, enum copy_method method, bool in_place)
{
	const struct s3 *s3 = upload->s3;
	bool contended = upload->change->contended;
	if (method == COPY_RELAYED || !upload->size_bytes)
		return method == COPY_RELAYED;
	/* Neither end can be checked between reading the bytes and showing them. */
	if (method == COPY_WHOLE)
		return upload->size_bytes <= COPY_BYTES_MAX && (in_place || !contended) &&
		       s3_features_have(&s3->features, FEATURE_COPY_SOURCE_IF_MATCH);
	/* Only a GET and a plain PUT are known to be conditional (I7), and they keep a plain object's ETag.
	 */
	bool better_relayed = contended || (in_place && !strchr(upload->from->version, '-'));
	return s3_may_copy_parts(s3, upload->from_key) &&
	       !(better_relayed && upload->size_bytes <= S3_PART_BYTES_MIN);
}

/* A copy's condition can fail all the same: SeaweedFS compares another ETag for an encrypted source. */
static bool copy_ends_are_unchanged(const struct s3_upload *upload)
{
	return s3_expect(upload->s3, upload->from_key, upload->from, NULL, NULL, NULL) == 0 &&
	       s3_expect(upload->s3, upload->key, upload->change->expected, NULL, NULL, NULL) == 0;
}

/* The ETag of an object that came in parts is a hash of theirs, and ends in their number. A copy in the same
 * parts has the same, so every node keeps what it has cached. Gives their size, or 0 if that is not known. */
static uint64_t copy_source_part_bytes(const struct s3_upload *upload)
{
	const char *dash = strrchr(upload->from->version, '-');
	guint64 count, part_bytes;
	if (!dash || !g_ascii_string_to_unsigned(dash + 1, 10, 1, S3_PARTS_MAX, &count, NULL))
		return 0;
	AUTO_CALL struct s3_call call = {.method = "HEAD", .key = upload->from_key, .query = "partNumber=1"};
	if (s3_call_run(&upload->s3->client, &call, NULL) < 0 ||
	    !g_ascii_string_to_unsigned(http_header(&call.reply, "content-length") ?: "", 10, 1,
					S3_PART_BYTES_MAX, &part_bytes, NULL))
		return 0;
	if (part_bytes == upload->size_bytes &&
	    count > 1) /* Ceph 16 describes the whole. Ours is a likely size. */
		part_bytes = s3_part_bytes(upload->size_bytes, S3_PART_BYTES_MIN, S3_PARTS_MAX);
	return (upload->size_bytes - 1) / part_bytes + 1 == count ? part_bytes : 0;
}

int s3_copy_object(struct s3_upload *upload, struct s3_former *source, char ret_version[VERSION_BYTES],
		   struct error *err)
{
	struct s3 *s3 = upload->s3;
	s3_probe(s3);
	bool in_place = g_string_equal(upload->key, upload->from_key);
	/* MinIO sets the metadata of an object without copying anything, and keeps its ETag. */
	uint64_t same_part_bytes = in_place && !s3->client.is_minio ? copy_source_part_bytes(upload) : 0;
	uint64_t part_bytes = same_part_bytes ?: COPY_PART_BYTES;

	/* One request is cheapest, but it is not parallel. */
	bool whole_first = in_place ? !same_part_bytes : upload->size_bytes <= COPY_PART_BYTES;
	bool parts_refused = false;
	enum copy_method methods[] = {whole_first ? COPY_WHOLE : COPY_IN_PARTS,
				      whole_first ? COPY_IN_PARTS : COPY_WHOLE, COPY_RELAYED};
	int r = -EOPNOTSUPP;
	for (size_t i = 0; r == -EOPNOTSUPP && i < G_N_ELEMENTS(methods); i++) {
		if (!copy_is_possible(upload, methods[i], in_place))
			continue;
		r = copy_by(upload, methods[i], part_bytes, source, ret_version, err);
		if (r == -ESTALE && methods[i] != COPY_RELAYED && copy_ends_are_unchanged(upload))
			return copy_by(upload, COPY_RELAYED, part_bytes, source, ret_version, err);
		if (r == 0 && (methods[i] == COPY_IN_PARTS ||
			       (parts_refused && !s3_features_have(&s3->features, FEATURE_PART_COPY))))
			s3_features_learn(&s3->features, FEATURE_PART_COPY, !parts_refused);
		parts_refused |= methods[i] == COPY_IN_PARTS;
	}
	return r;
}
