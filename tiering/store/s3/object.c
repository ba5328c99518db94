#include "object.h"

#include "base/clock.h"
#include "keys.h"
#include "metadata.h"
#include "page.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

void s3_guess(const struct s3 *s3, bool directory, int64_t mtime_ns, struct object *ret)
{
	const struct config_cold *cold = s3->client.settings.cold;
	uint32_t mode = directory ? S_IFDIR | cold->directory_mode : S_IFREG | cold->file_mode;
	*ret = (struct object){.attributes = {mode, cold->uid, cold->gid, mtime_ns, .defaulted = true},
			       .guessed = true};
}

static bool object_number(const char *text, uint64_t *ret)
{
	return text && g_ascii_string_to_unsigned(text, 10, 0, INT64_MAX, ret, NULL);
}

/* Of an empty object. Its mode may yet say so too. */
static bool object_is_marker(const GString *key, const struct http_reply *reply)
{
	const char *type = http_header(reply, "content-type") ?: "";
	return key->str[key->len - 1] == '/' || g_str_has_suffix(key->str, S3_FOLDER_SUFFIX) ||
	       g_str_has_prefix(type, S3_DIRECTORY_TYPE) || g_str_has_prefix(type, "httpd/unix-directory");
}

static int object_describe(struct s3 *s3, const struct s3_call *call, uint64_t size_bytes, struct object *ret,
			   struct store_details *ret_details, struct error *err)
{
	const GString *key = call->key;
	bool marker = !size_bytes && object_is_marker(key, &call->reply);
	int64_t mtime_s = http_parse_date(http_header(&call->reply, "last-modified"));
	s3_guess(s3, marker, clock_from_timespec((struct timespec){.tv_sec = MAX(mtime_s, 0)}), ret);
	ret->guessed = false;
	ret->size_bytes = size_bytes;
	/* It may yet be stored again within the second of its Last-Modified. */
	ret->as_of_ns = MIN(http_parse_date(http_header(&call->reply, "date")), mtime_s + 1) * NS_PER_S - 1;
	struct s3_writer writer;
	int r = s3_metadata_read(&call->reply, ret, &writer);
	if (r < 0)
		return s3_fail(&s3->client, key, err, r, "a newer tierfs wrote it; upgrade this one");
	if (S_ISDIR(ret->attributes.mode))
		g_strlcpy(ret->version, "dir", VERSION_BYTES);
	else if (!s3_version_from_etag(http_header(&call->reply, "etag"), ret->version))
		return s3_fail(&s3->client, key, err, -EIO, "the server gave no usable ETag");
	if (ret_details) {
		g_strlcpy(ret_details->write_id, writer.write_id, sizeof(ret_details->write_id));
		ret_details->target[0] = '\0';
	}
	return 0;
}

int s3_head(struct s3 *s3, const GString *key, struct object *ret, struct store_details *ret_details,
	    struct http_reply *ret_reply, struct error *err)
{
	AUTO_CALL struct s3_call call = {.method = "HEAD", .key = key};
	TRY(s3_call_run(&s3->client, &call, err));
	uint64_t size_bytes;
	if (!object_number(http_header(&call.reply, "content-length"), &size_bytes))
		return s3_fail(&s3->client, key, err, -EIO, "the server gave no size");
	TRY(object_describe(s3, &call, size_bytes, ret, ret_details, err));
	if (ret_reply) {
		*ret_reply = call.reply;
		call.reply = (struct http_reply){0};
	}
	return 0;
}

/* Checks that the body of a successful GET starts at `offset_bytes`, and gives the object's size. */
static bool object_range_is_right(const struct http_reply *reply, uint64_t offset_bytes,
				  uint64_t *ret_size_bytes)
{
	const char *range = http_header(reply, "content-range");
	uint64_t length_bytes = 0, first, last;
	bool sized = object_number(http_header(reply, "content-length"), &length_bytes);
	if (!range) {
		*ret_size_bytes = length_bytes;
		return reply->status == 200 && offset_bytes == 0 && sized;
	}
	g_auto(GStrv) words = g_strsplit_set(range, " -/", 5);
	return g_strv_length(words) == 4 && object_number(words[1], &first) &&
	       object_number(words[2], &last) && object_number(words[3], ret_size_bytes) &&
	       first == offset_bytes && first <= last && last < *ret_size_bytes &&
	       reply->into_bytes <= last - first + 1 && (!sized || length_bytes == last - first + 1);
}

int s3_fill(struct s3 *s3, const GString *key, const char *version, uint64_t offset_bytes, char *buf,
	    size_t bytes, struct object *ret, struct error *err)
{
	const uint64_t end_bytes = offset_bytes + bytes;
	while (offset_bytes < end_bytes) {
		AUTO_CALL struct s3_call call = {
			.method = "GET", .key = key, .into = buf, .into_bytes = end_bytes - offset_bytes};
		s3_call_header(&call, "range:bytes=%" PRIu64 "-%" PRIu64, offset_bytes, end_bytes - 1);
		s3_call_header(&call, "if-match:\"%s\"", version);
		TRY(s3_call_run(&s3->client, &call, err));

		char seen[VERSION_BYTES];
		uint64_t size_bytes;
		if (!s3_version_from_etag(http_header(&call.reply, "etag"), seen))
			return s3_fail(&s3->client, key, err, -EIO, "the server gave no usable ETag");
		if (strcmp(seen, version) != 0)
			return s3_fail(&s3->client, key, err, -ESTALE,
				       "it changed in the bucket; open it again");
		if (!object_range_is_right(&call.reply, offset_bytes, &size_bytes) || !call.reply.into_bytes)
			return s3_fail(&s3->client, key, err, -EIO,
				       "the server sent another range than was asked for");
		if (size_bytes < end_bytes)
			return s3_fail(&s3->client, key, err, -EIO,
				       "it ends at byte %" PRIu64 ", before the read does", size_bytes);
		if (ret)
			TRY(object_describe(s3, &call, size_bytes, ret, NULL, err));
		buf += call.reply.into_bytes;
		offset_bytes += call.reply.into_bytes;
	}
	return 0;
}

int s3_read(struct store *store, const char *key, const char *version, uint64_t offset_bytes, void *buf,
	    size_t bytes, struct object *ret, struct error *err)
{
	struct s3 *s3 = s3_of(store);
	g_autoptr(GString) whole = NULL;
	int r = s3_resolve(s3, key, &whole, err);
	if (r == 0 && bytes) {
		r = s3_fill(s3, whole, version, offset_bytes, buf, bytes, ret, err);
	} else if (r == 0) {
		struct object expected = {0};
		g_strlcpy(expected.version, version, VERSION_BYTES);
		r = s3_expect(s3, whole, &expected, ret, NULL, err);
	}
	return r == -ENOENT ? -ESTALE : r;
}

/* Reads as much as fits of whatever the key holds. -ESTALE if the reply was cut, and the object then changed.
 */
static int object_get(struct s3 *s3, const GString *key, char *buf, size_t bytes, struct object *ret,
		      struct store_details *ret_details, struct error *err)
{
	AUTO_CALL struct s3_call call = {.method = "GET", .key = key, .into = buf, .into_bytes = bytes};
	TRY(s3_call_run(&s3->client, &call, err));
	uint64_t size_bytes;
	if (!object_range_is_right(&call.reply, 0, &size_bytes))
		return s3_fail(&s3->client, key, err, -EIO, "the server gave no size");
	TRY(object_describe(s3, &call, size_bytes, ret, ret_details, err));
	size_t got_bytes = MIN(call.reply.into_bytes, size_bytes);
	return s3_fill(s3, key, ret->version, got_bytes, buf + got_bytes, MIN(bytes, size_bytes) - got_bytes,
		       NULL, err);
}

int s3_read_any(struct store *store, const char *key, void *buf, size_t bytes, struct object *ret,
		struct error *err)
{
	struct s3 *s3 = s3_of(store);
	g_autoptr(GString) whole = NULL;
	TRY(s3_resolve(s3, key, &whole, err));
	return object_get(s3, whole, buf, bytes, ret, NULL, err);
}

int s3_read_small(struct s3 *s3, const GString *key, char *buf, size_t bytes, struct object *ret,
		  struct store_details *ret_details, struct error *err)
{
	int r = object_get(s3, key, buf, bytes, ret, ret_details, err);
	return r == -ESTALE ? -EHOSTUNREACH : r;
}

int s3_read_symlink(struct s3 *s3, const GString *key, struct object *ret, struct store_details *ret_details,
		    struct error *err)
{
	char body[S3_SYMLINK_BYTES + 1] = "";
	TRY(s3_read_small(s3, key, body, S3_SYMLINK_BYTES, ret, ret_details, err));
	if (!S_ISLNK(ret->attributes.mode))
		return 0;
	size_t target_bytes = strnlen(body, ret->size_bytes);
	if (target_bytes == 0 || target_bytes >= sizeof(ret_details->target)) {
		ret->attributes.mode = S_IFREG | s3->client.settings.cold->file_mode;
		return 0;
	}
	ret->size_bytes = g_strlcpy(ret_details->target, body, sizeof(ret_details->target));
	return 0;
}

int s3_expect(struct s3 *s3, const GString *key, const struct object *expected, struct object *ret,
	      struct http_reply *ret_reply, struct error *err)
{
	struct object now;
	int r = s3_head(s3, key, &now, NULL, ret_reply, err);
	if (r == -ENOENT)
		return expected ? s3_fail(&s3->client, key, err, -ESTALE, "it is gone from the bucket") : 0;
	TRY(r);
	if (!expected || strcmp(now.version, expected->version) != 0)
		return s3_fail(&s3->client, key, err, -ESTALE,
			       "it changed in the bucket; run 'tierfs refresh'");
	if (ret)
		*ret = now;
	return 0;
}

int s3_delete(struct s3 *s3, const GString *key, struct error *err)
{
	AUTO_CALL struct s3_call call = {.method = "DELETE", .key = key, .brief = true};
	return s3_call_run(&s3->client, &call, err);
}
