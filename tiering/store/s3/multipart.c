#include "multipart.h"

#include "conditions.h"
#include "object.h"
#include "page.h"
#include "parallel.h"
#include "part_digest.h"
#include "probe.h"
#include "sigv4.h"
#include "store/checksum.h"
#include "store/transfer.h"
#include "upload_journal.h"

#include <inttypes.h>
#include <string.h>

#define PARTS_FEW 1000 /* The limit of some servers. */
#define PART_THREADS 8
#define CONNECTIONS_PER_PART_THREAD 2
#define MIB (UINT64_C(1) << 20)
#define PROBED_BYTES_MIN (64 * MIB) /* Its MD5s take far longer than a round trip. */

struct multipart {
	const struct s3_upload *upload;
	const char *query; /* uploadId=... */
	uint64_t part_bytes;
	size_t count;
	char (*etags)[VERSION_BYTES];
	atomic_uint parts_max; /* Set if a refusal suggests that there are too many parts. */
};

/* Whether the server copies the bytes up to there. */
static bool multipart_server_copies(const struct s3_upload *upload, uint64_t end_bytes)
{
	return upload->from_key && !upload->relayed && end_bytes <= upload->from->size_bytes;
}

bool s3_may_copy_parts(const struct s3 *s3, const GString *from_key)
{
	/* Ceph decodes the name of a part's source twice, so with % or ? in it, it copies another key or
	 * crashes. */
	return !s3_features_lack(&s3->features, FEATURE_PART_COPY) &&
	       (s3->client.settings.aws || !strpbrk(from_key->str, "%?"));
}

/* SeaweedFS copies a part's ciphertext as if it were the data, and a proxy can hide its name. A HEAD of the
 * source has come first. */
static bool multipart_risks_ciphertext(struct s3_client *client)
{
	return (client->encryption_seen || s3_client_encrypts(client)) && !client->settings.aws &&
	       !client->is_minio && !client->is_r2;
}

uint64_t s3_part_bytes(uint64_t size_bytes, uint64_t part_bytes_min, unsigned parts_max)
{
	return MAX(part_bytes_min, ((size_bytes - 1) / parts_max / MIB + 1) * MIB);
}

static int multipart_read(const struct s3_upload *upload, struct buffer *buffer, uint64_t offset_bytes,
			  struct error *err)
{
	if (upload->relayed)
		return s3_fill(upload->s3, upload->from_key, upload->from->version, offset_bytes,
			       buffer->data, buffer->bytes, NULL, err);
	int r = transfer_read(upload->fd, buffer->data, buffer->bytes, offset_bytes);
	if (r == -ENODATA)
		return error_set(err, -EAGAIN, "%s shrank during its upload", upload->change->key);
	return r < 0 ? error_sys(err, r, "cannot read the local copy of %s", upload->change->key) : 0;
}

/* Whether parts go straight from the file. Those of a file that is still open are summed as they are sent. */
static bool multipart_streams(const struct s3_upload *upload)
{
	return !upload->data && !upload->relayed && !upload->chunk_sums &&
	       s3_features_have(&upload->s3->features, FEATURE_PART_SHA256);
}

static int multipart_send_from_memory(const struct s3_upload *upload, struct s3_call *call,
				      uint64_t offset_bytes, uint64_t bytes, struct error *err)
{
	struct s3 *s3 = upload->s3;
	AUTO_BUFFER struct buffer *buffer = upload->data ? NULL : budget_take(s3->budget, bytes, BUDGET_WAIT);
	if (buffer) {
		TRY(multipart_read(upload, buffer, offset_bytes, err));
		checksum_set_chunks(upload->chunk_sums, offset_bytes, buffer->data, bytes);
	}
	s3_call_body(call, buffer ? buffer->data : upload->data + offset_bytes, bytes);
	return call->query ? s3_call_run(&s3->client, call, err) : s3_publish(s3, upload->change, call, err);
}

static int multipart_send_bytes(const struct s3_upload *upload, struct s3_call *call, uint64_t offset_bytes,
				uint64_t bytes, struct error *err)
{
	struct s3 *s3 = upload->s3;
	/* The callback may sleep to limit the rate, so it comes before a buffer is taken. */
	if (bytes)
		TRY(s3_proceed(s3, upload->change, bytes, err));
	int r = call->query && multipart_streams(upload)
			? s3_part_digest_send(s3, call, upload->fd, offset_bytes, bytes, err)
			: -EAGAIN;
	if (r != -EAGAIN && r != -EOPNOTSUPP)
		return r;
	TRY(multipart_send_from_memory(upload, call, offset_bytes, bytes, err));
	if (r == -EOPNOTSUPP)
		s3_features_learn(&s3->features, FEATURE_PART_SHA256, false);
	return 0;
}

static int multipart_copy_bytes(const struct s3_upload *upload, struct s3_call *call, uint64_t offset_bytes,
				uint64_t bytes, struct error *err)
{
	struct s3 *s3 = upload->s3;
	bool part = call->query;
	if (part && multipart_risks_ciphertext(&s3->client))
		return s3_fail(&s3->client, call->key, err, -EOPNOTSUPP,
			       "the server is not known to copy encrypted parts");
	g_autofree char *source = sigv4_encode(upload->from_key->str, upload->from_key->len, true);
	s3_call_header(call, "x-amz-copy-source:/%s/%s", s3->client.settings.bucket, source);
	if (part)
		s3_call_header(call, "x-amz-copy-source-range:bytes=%" PRIu64 "-%" PRIu64, offset_bytes,
			       offset_bytes + bytes - 1);
	call->root = part ? "CopyPartResult" : "CopyObjectResult";
	call->slow = true;
	/* R2 has no condition on a part's source. The completion checks that anyway. */
	bool conditional = !(part && s3_features_lack(&s3->features, FEATURE_PART_SOURCE_IF_MATCH));
	if (conditional)
		s3_call_header(call, "x-amz-copy-source-if-match:\"%s\"", upload->from->version);
	int r = !part         ? s3_publish(s3, upload->change, call, err)
		: conditional ? s3_conditions_try(s3, call, FEATURE_PART_SOURCE_IF_MATCH, err)
			      : s3_call_run(&s3->client, call, err);
	return s3_call_is_unsupported(call, r) || r == -EFBIG ? -EOPNOTSUPP : r;
}

int s3_send_range(const struct s3_upload *upload, struct s3_call *call, uint64_t offset_bytes, uint64_t bytes,
		  char ret_version[VERSION_BYTES], struct error *err)
{
	bool copied = multipart_server_copies(upload, offset_bytes + bytes);
	TRY((copied ? multipart_copy_bytes : multipart_send_bytes)(upload, call, offset_bytes, bytes, err));
	if (!s3_version_from_etag(copied ? xml_text(call->xml, "ETag") : http_header(&call->reply, "etag"),
				  ret_version))
		return s3_fail(&upload->s3->client, call->key, err, -EIO, "the server gave no usable ETag");
	return 0;
}

/* Looks at a failed call about this many parts. */
static void multipart_note_refusal(struct multipart *multipart, const struct s3_call *call, size_t count)
{
	if (call->reply.status != 400)
		return;
	const char *words = "between 1 and ", *range = strstr(xml_text(call->xml, "Message") ?: "", words);
	uint64_t limit = range ? g_ascii_strtoull(range + strlen(words), NULL, 10) : PARTS_FEW;
	if (limit && limit < count)
		multipart->parts_max = limit;
}

static int multipart_send_part(void *arg, size_t turn, struct error *err)
{
	struct multipart *multipart = arg;
	const struct s3_upload *upload = multipart->upload;
	if (turn == 1) /* The completion needs that, and it takes many round trips. */
		s3_probe(upload->s3);
	/* The last goes first, so that a server that takes fewer parts says so before the bytes are sent. */
	size_t nth = (turn ?: multipart->count) - 1;
	uint64_t offset_bytes = nth * multipart->part_bytes;
	g_autofree char *query = g_strdup_printf("partNumber=%zu&%s", nth + 1, multipart->query);
	AUTO_CALL struct s3_call call = {.method = "PUT", .key = upload->key, .query = query};
	int r = s3_send_range(upload, &call, offset_bytes,
			      MIN(multipart->part_bytes, upload->size_bytes - offset_bytes),
			      multipart->etags[nth], err);
	if (r < 0)
		multipart_note_refusal(multipart, &call, nth + 1);
	return r;
}

/* For when the reply does not tell: the object is ours if it has our write id. */
static int multipart_confirm(const struct s3_upload *upload, char ret_version[VERSION_BYTES],
			     struct error *err)
{
	struct object now;
	struct store_details details;
	int r = s3_head(upload->s3, upload->key, &now, &details, NULL, err);
	if (r < 0 && r != -ENOENT)
		return r;
	/* Snapshots of one file share a write id. */
	if (r < 0 || !*details.write_id || g_strcmp0(details.write_id, upload->change->write_id) != 0 ||
	    now.size_bytes != upload->size_bytes ||
	    now.attributes.mtime_ns != upload->change->attributes.mtime_ns)
		return -ENOENT;
	g_strlcpy(ret_version, now.version, VERSION_BYTES);
	return 0;
}

static int multipart_complete(struct multipart *multipart, char ret_version[VERSION_BYTES], struct error *err)
{
	const struct s3_upload *upload = multipart->upload;
	g_autoptr(GString) body = g_string_new("<CompleteMultipartUpload>");
	for (size_t i = 0; i < multipart->count; i++) {
		g_autofree char *etag = g_markup_escape_text(multipart->etags[i], -1);
		g_string_append_printf(body, "<Part><PartNumber>%zu</PartNumber><ETag>\"%s\"</ETag></Part>",
				       i + 1, etag);
	}
	g_string_append(body, "</CompleteMultipartUpload>");

	/* Some servers ignore the condition on a part's source, which could mix two versions (I5). */
	if (upload->from_key)
		TRY(s3_expect(upload->s3, upload->from_key, upload->from, NULL, NULL, err));
	AUTO_CALL struct s3_call call = {.method = "POST",
					 .key = upload->key,
					 .query = multipart->query,
					 .root = "CompleteMultipartUploadResult",
					 .slow = true};
	s3_call_header(&call, "content-type:application/xml");
	s3_call_body(&call, body->str, body->len);
	int r = s3_publish(upload->s3, upload->change, &call, err);
	if (r == 0 && s3_version_from_etag(xml_text(call.xml, "ETag"), ret_version))
		return 0;
	multipart_note_refusal(multipart, &call, multipart->count);
	/* After a lost reply, the retry finds no such upload. */
	return r == 0 || r == -ENOENT ? multipart_confirm(upload, ret_version, err) : r;
}

static int multipart_send(struct multipart *multipart, uint64_t part_bytes_min, unsigned parts_max,
			  char ret_version[VERSION_BYTES], struct error *err)
{
	const struct s3_upload *upload = multipart->upload;
	multipart->part_bytes = s3_part_bytes(upload->size_bytes, part_bytes_min, parts_max);
	if (multipart->part_bytes > S3_PART_BYTES_MAX)
		return s3_fail(&upload->s3->client, upload->key, err, -EFBIG,
			       "the server takes only %u parts of 5 GiB; split the file", parts_max);
	multipart->count = (upload->size_bytes - 1) / multipart->part_bytes + 1;
	g_autofree void *etags = multipart->etags = g_malloc_n(multipart->count, VERSION_BYTES);

	/* One upload leaves half of the budget to readers. */
	uint64_t affordable = budget_limit_bytes(upload->s3->budget) / 2 / multipart->part_bytes;
	unsigned threads_max = MAX(upload->s3->store.parallelism / CONNECTIONS_PER_PART_THREAD, PART_THREADS);
	unsigned threads = multipart_server_copies(upload, upload->size_bytes) || multipart_streams(upload)
				   ? threads_max
				   : CLAMP(affordable, 1, threads_max);
	TRY(s3_parallel_for(multipart->count, threads, multipart_send_part, multipart, err));
	return multipart_complete(multipart, ret_version, err);
}

static int multipart_run(const struct s3_upload *upload, const char *id, uint64_t part_bytes_min,
			 char ret_version[VERSION_BYTES], struct error *err)
{
	struct s3_features *features = &upload->s3->features;
	g_autofree char *encoded = sigv4_encode(id, strlen(id), false);
	g_autofree char *query = g_strconcat("uploadId=", encoded, NULL);
	struct multipart multipart = {.upload = upload, .query = query};
	if (upload->size_bytes >= PROBED_BYTES_MIN && !multipart_server_copies(upload, upload->size_bytes))
		s3_part_digest_probe(upload->s3, upload->key, query);
	unsigned parts_max = features->parts_max;
	int r = multipart_send(&multipart, part_bytes_min, parts_max ?: S3_PARTS_MAX, ret_version, err);
	parts_max = multipart.parts_max;
	if (r == 0 || !parts_max)
		return r;
	/* Each part replaces the one with its number. */
	TRY(multipart_send(&multipart, part_bytes_min, parts_max, ret_version, err));
	features->parts_max = parts_max;
	return 0;
}

int s3_multipart(const struct s3_upload *upload, struct s3_call *start, uint64_t part_bytes_min,
		 char ret_version[VERSION_BYTES], struct error *err)
{
	struct s3 *s3 = upload->s3;
	/* Hear of a conflict before the bytes go out. */
	TRY(s3_expect(s3, upload->key, upload->change->expected, NULL, NULL, err));
	if (atomic_exchange(&s3->uploads_to_tidy, false))
		s3_tidy(&s3->store, NULL);

	start->method = "POST";
	start->query = "uploads=";
	start->root = "InitiateMultipartUploadResult";
	TRY(s3_call_run(&s3->client, start, err));
	const char *id = xml_text(start->xml, "UploadId");
	if (!id || !*id)
		return s3_fail(&s3->client, upload->key, err, -EIO, "the server gave no upload id");

	g_autofree char *record = NULL;
	int r = s3_upload_journal_add(s3, upload->key, id, &record, err);
	if (r == 0)
		r = multipart_run(upload, id, part_bytes_min, ret_version, err);
	if (r == 0)
		unlink(record);
	else
		s3_upload_journal_abandon(s3, upload->key, id, record);
	if (r != -ENOENT)
		return r;

	/* Either end of the change is gone, or else the upload itself is. */
	TRY(s3_expect(s3, upload->key, upload->change->expected, NULL, NULL, err));
	if (upload->from_key)
		TRY(s3_expect(s3, upload->from_key, upload->from, NULL, NULL, err));
	return s3_fail(&s3->client, upload->key, err, -EHOSTUNREACH, "the server dropped the upload");
}

int s3_send(const struct s3_upload *upload, struct s3_call *call, char ret_version[VERSION_BYTES],
	    struct error *err)
{
	if (upload->size_bytes <= S3_PART_BYTES_MIN)
		return s3_send_range(upload, call, 0, upload->size_bytes, ret_version, err);
	return s3_multipart(upload, call, S3_PART_BYTES_MIN, ret_version, err);
}
