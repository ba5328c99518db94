#include "s3.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PAGE_KEYS 1000
#define AFTER_ALL "\xff" /* No key has this byte. */

static const char *header(const struct request *request, const char *name)
{
	return g_hash_table_lookup(request->headers, name);
}

static const char *parameter(const struct request *request, const char *name)
{
	return g_hash_table_lookup(request->query, name);
}

static void s3_fail(struct reply *reply, int status, const char *code)
{
	reply->status = status;
	g_string_printf(reply->text, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, code);
}

static void s3_append_time(GString *text, const char *format, time_t seconds)
{
	char line[80];
	strftime(line, sizeof(line), format, gmtime_r(&seconds, &(struct tm){0}));
	g_string_append(text, line);
}

static void s3_append_version(GString *text, const struct object *object)
{
	g_string_append_printf(text, "<ETag>&quot;%s&quot;</ETag>", object->etag);
	s3_append_time(text, "<LastModified>%FT%T.000Z</LastModified>", object->modified_s);
}

static void s3_append_name(GString *text, const char *tag, const char *name, bool encoded)
{
	g_autofree char *escaped =
		encoded ? g_uri_escape_string(name, "/", FALSE) : g_markup_escape_text(name, -1);
	g_string_append_printf(text, "<%s>%s</%s>", tag, escaped, tag);
}

static void s3_list(const struct request *request, struct reply *reply, const char *bucket)
{
	const char *start = parameter(request, "continuation-token")
				    ?: parameter(request, "start-after") ?: parameter(request, "marker");
	bool encoded = parameter(request, "encoding-type"), folds = *(parameter(request, "delimiter") ?: "");
	g_autofree char *prefix = g_strconcat(bucket, parameter(request, "prefix"), NULL);
	g_autofree char *last = g_strconcat(bucket, start, NULL);
	long room = MIN(strtol(parameter(request, "max-keys") ?: "1000", NULL, 10), PAGE_KEYS), count = 0;
	g_autoptr(GString) folders = g_string_new(NULL);
	g_string_printf(reply->text, "<ListBucketResult>%s",
			encoded ? "<EncodingType>url</EncodingType>" : "");
	bool more = false;
	for (;; count++) {
		bool folder = folds && strlen(last) > strlen(prefix) && g_str_has_suffix(last, "/");
		g_autofree char *after = g_strconcat(last, folder ? AFTER_ALL : "\x01", NULL);
		bool begins = strcmp(last, prefix) < 0 || (!count && !(start && *start));
		g_autoptr(object_t) object = objects_seek(begins ? prefix : after);
		if (!room || !object || !g_str_has_prefix(object->key, prefix) || (more = count == room))
			break;
		const char *slash = folds ? strchr(object->key + strlen(prefix), '/') : NULL;
		g_free(last);
		last = slash ? g_strndup(object->key, slash + 1 - object->key) : g_strdup(object->key);
		if (slash) {
			g_string_append(folders, "<CommonPrefixes>");
			s3_append_name(folders, "Prefix", last + strlen(bucket), encoded);
			g_string_append(folders, "</CommonPrefixes>");
			continue;
		}
		g_string_append(reply->text, "<Contents>");
		s3_append_name(reply->text, "Key", last + strlen(bucket), encoded);
		s3_append_version(reply->text, object);
		g_string_append_printf(reply->text, "<Size>%" PRIu64 "</Size></Contents>", object->bytes);
	}
	s3_append_name(reply->text, "Prefix", prefix + strlen(bucket), encoded);
	if (more && parameter(request, "list-type"))
		s3_append_name(reply->text, "NextContinuationToken", last + strlen(bucket), false);
	else if (more)
		s3_append_name(reply->text, "NextMarker", last + strlen(bucket), encoded);
	g_string_append_printf(reply->text,
			       "%s<KeyCount>%ld</KeyCount><IsTruncated>%s</IsTruncated></ListBucketResult>",
			       folders->str, count, more ? "true" : "false");
}

/* Takes "bytes=FIRST-[LAST]", or NULL for the whole. */
static void s3_append_range(struct object *object, const struct object *from, const char *range)
{
	char *dash = NULL;
	uint64_t first = range ? strtoull(strchrnul(range, '=') + 1, &dash, 10) : 0;
	uint64_t end = dash && dash[0] && dash[1] ? strtoull(dash + 1, NULL, 10) + 1 : from->bytes;
	object_append(object, from, first, end - first);
}

static bool s3_matches(const struct object *object, const char *condition)
{
	return !condition || (object && strstr(condition, object->etag));
}

static void s3_get(const struct request *request, struct reply *reply, const struct object *object)
{
	const char *range = header(request, "range");
	uint64_t first = range ? strtoull(strchrnul(range, '=') + 1, NULL, 10) : 0;
	if (range && first >= object->bytes)
		return s3_fail(reply, 416, "InvalidRange");
	s3_append_range(reply->body = object_new("", ""), object, range);
	g_string_printf(reply->headers, "%sETag: \"%s\"\r\n", object->headers, object->etag);
	s3_append_time(reply->headers, "Last-Modified: %a, %d %b %Y %T GMT\r\n", object->modified_s);
	if (!range)
		return;
	reply->status = 206;
	g_string_append_printf(reply->headers, "Content-Range: bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64 "\r\n",
			       first, first + reply->body->bytes - 1, object->bytes);
}

static struct object *s3_new_object(const struct request *request, const char *key)
{
	g_autoptr(GString) kept = g_string_new(NULL);
	GHashTableIter each;
	g_hash_table_iter_init(&each, request->headers);
	for (char *name, *value; g_hash_table_iter_next(&each, (void **)&name, (void **)&value);)
		if (g_str_has_prefix(name, "x-amz-meta-") || g_str_equal(name, "content-type"))
			g_string_append_printf(kept, "%s: %s\r\n", name, value);
	return object_new(key, kept->str);
}

/* An upload is an empty object under its id, which is no bucket's, and its parts follow it. */
static char *s3_part_key(const struct request *request, long number)
{
	return g_strdup_printf("%s/%05ld", parameter(request, "uploadId"), number);
}

/* Only a tiny body is checked, so that no client's digests cost the server anything. */
static bool s3_body_is_damaged(const struct request *request)
{
	const char *hash = header(request, "x-amz-content-sha256");
	guchar body[64];
	if (!hash || strlen(hash) != 64 || request->body->spans->len != 1 ||
	    request->body->bytes > sizeof(body))
		return false;
	off_t at = (off_t)g_array_index(request->body->spans, struct span, 0).at_bytes;
	ssize_t bytes = pread(objects_fd, body, request->body->bytes, at);
	g_autofree char *actual = g_compute_checksum_for_data(G_CHECKSUM_SHA256, body, MAX(bytes, 0));
	return !g_str_equal(hash, actual);
}

static void s3_put(const struct request *request, struct reply *reply)
{
	if (s3_body_is_damaged(request))
		return s3_fail(reply, 400, "XAmzContentSHA256Mismatch");
	const char *part = parameter(request, "partNumber"), *source = header(request, "x-amz-copy-source");
	g_autofree char *key = part ? s3_part_key(request, strtol(part, NULL, 10)) : g_strdup(request->path);
	g_autoptr(object_t) object = s3_new_object(request, key);
	if (source) {
		g_autofree char *name = g_uri_unescape_string(source + (*source == '/'), NULL);
		g_autofree char *from_key = g_strconcat("/", name, NULL);
		g_autoptr(object_t) from = objects_get(from_key);
		if (!from)
			return s3_fail(reply, 404, "NoSuchKey");
		if (!s3_matches(from, header(request, "x-amz-copy-source-if-match")))
			return s3_fail(reply, 412, "PreconditionFailed");
		if (g_strcmp0(header(request, "x-amz-metadata-directive"), "REPLACE") != 0) {
			g_free(object->headers);
			object->headers = g_strdup(from->headers);
		}
		s3_append_range(object, from, header(request, "x-amz-copy-source-range"));
		const char *tag = part ? "CopyPartResult" : "CopyObjectResult";
		g_string_printf(reply->text, "<%s>", tag);
		s3_append_version(reply->text, object);
		g_string_append_printf(reply->text, "</%s>", tag);
	} else {
		s3_append_range(object, request->body, NULL);
	}
	objects_put(object);
	g_string_printf(reply->headers, "ETag: \"%s\"\r\n", object->etag);
}

static void s3_begin_upload(const struct request *request, struct reply *reply)
{
	g_autofree char *id = g_uuid_string_random();
	g_autoptr(object_t) upload = s3_new_object(request, id);
	objects_put(upload);
	g_string_printf(
		reply->text,
		"<InitiateMultipartUploadResult><UploadId>%s</UploadId></InitiateMultipartUploadResult>", id);
}

/* Completes it with every part that was sent, or aborts it. */
static void s3_end_upload(const struct request *request, struct reply *reply, bool completes)
{
	const char *id = parameter(request, "uploadId");
	g_autoptr(object_t) upload = objects_get(id);
	if (!upload)
		return s3_fail(reply, 404, "NoSuchUpload");
	g_autoptr(object_t) object = object_new(request->path, upload->headers);
	for (;;) {
		g_autoptr(object_t) part = objects_seek(id);
		if (!part || !g_str_has_prefix(part->key, id))
			break;
		s3_append_range(object, part, NULL);
		objects_remove(part->key);
	}
	reply->status = completes ? 200 : 204;
	if (!completes)
		return;
	objects_put(object);
	g_string_printf(
		reply->text,
		"<CompleteMultipartUploadResult><ETag>&quot;%s&quot;</ETag></CompleteMultipartUploadResult>",
		object->etag);
}

static void s3_handle_key(const struct request *request, struct reply *reply)
{
	g_autoptr(object_t) object = objects_get(request->path);
	bool reads = g_str_equal(request->method, "GET") || g_str_equal(request->method, "HEAD");
	bool posts = g_str_equal(request->method, "POST");
	if (reads && !object)
		return s3_fail(reply, 404, "NoSuchKey");
	if (!s3_matches(object, header(request, "if-match")) || (object && header(request, "if-none-match")))
		return s3_fail(reply, 412, "PreconditionFailed");
	if (reads)
		return s3_get(request, reply, object);
	if (g_str_equal(request->method, "PUT"))
		return s3_put(request, reply);
	if (parameter(request, "uploadId"))
		return s3_end_upload(request, reply, posts);
	if (posts)
		return s3_begin_upload(request, reply);
	objects_remove(request->path);
	reply->status = 204;
}

void s3_handle(const struct request *request, struct reply *reply)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&objects_lock);
	const char *slash = strchrnul(request->path + !!*request->path, '/');
	g_autofree char *bucket = g_strdup_printf("%.*s/", (int)(slash - request->path), request->path);
	if (parameter(request, "tagging") || parameter(request, "acl") || parameter(request, "delete"))
		s3_fail(reply, 501, "NotImplemented");
	else if (slash[0] && slash[1])
		s3_handle_key(request, reply);
	else if (parameter(request, "uploads"))
		g_string_assign(reply->text, "<ListMultipartUploadsResult></ListMultipartUploadsResult>");
	else if (g_str_equal(request->method, "GET"))
		s3_list(request, reply, bucket);
}
