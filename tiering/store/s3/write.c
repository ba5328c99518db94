#include "write.h"

#include "append.h"
#include "base/clock.h"
#include "base/log.h"
#include "conditions.h"
#include "keys.h"
#include "metadata.h"
#include "multipart.h"
#include "object.h"
#include "page.h"
#include "probe.h"

#include <string.h>
#include <sys/stat.h>

#define COPY_PART_BYTES (UINT64_C(128) << 20)
#define COPY_BYTES_MAX UINT64_C(5000000000)
#define MARKER_TRIES 3

enum copy_method {
	COPY_WHOLE,
	COPY_IN_PARTS,
	COPY_RELAYED, /* Read, and sent back. */
};

int s3_may_write(struct s3 *s3, struct error *err)
{
	if (!s3->store.read_only)
		return 0;
	s3_fail(&s3->client, NULL, err, -EROFS, "anonymous access is read-only; give credentials");
	return -EROFS;
}

int s3_confirm_denial(struct s3 *s3, int result, struct error *err)
{
	if (result != -EACCES)
		return result;
	struct error cause;
	int r = s3_check(&s3->store, &cause);
	if (r == 0)
		return result;
	if (r == -EACCES)
		s3_credentials_doubt(s3->client.credentials);
	return error_set(err, r == -EACCES ? -ENXIO : r, "%s", cause.text);
}

static int write_resolve(struct s3 *s3, const struct store_change *change, GString **ret, struct error *err)
{
	TRY(s3_may_write(s3, err));
	int r = s3_resolve(s3, change->key, ret, err);
	if (r != -ENOENT)
		return s3_confirm_denial(s3, r, err);
	if (change->expected)
		return -ESTALE;
	TRY(s3_accepts(&s3->store, change->key));
	return -ENOTDIR;
}

/* The object that has just been stored has no later time than the reply. */
static int write_finish(struct s3 *s3, int result, const struct object *made, struct object *ret,
			struct error *err)
{
	if (result < 0)
		return result == -ENOENT ? -ESTALE : s3_confirm_denial(s3, result, err);
	*ret = *made;
	ret->as_of_ns = (s3->client.date_s + 1) * NS_PER_S - 1;
	return 0;
}

/* Symlinks, markers and our own records must stay readable at once, so they get the default class. */
static int write_add_class(struct s3 *s3, struct s3_call *call, const struct store_change *change,
			   const char *present, struct error *err)
{
	const char *class = change->storage_class ?: s3->client.settings.cold->storage_class ?: present;
	if (!class || !S_ISREG(change->attributes.mode) || g_str_has_prefix(change->key, STORE_PRIVATE))
		return 0;
	if (!http_is_plain(class))
		return error_set(err, -EINVAL, "'%s' is not a storage class", class);
	g_autofree char *upper = g_ascii_strup(class, -1);
	if ((g_str_equal(upper, "GLACIER") || g_str_equal(upper, "DEEP_ARCHIVE")) &&
	    !atomic_exchange(&s3->warned_of_archive, true))
		log_warning("files in the storage class %s cannot be renamed, nor read once they leave "
			    "flash, until they are restored; GLACIER_IR needs no restoring",
			    upper);
	s3_call_header(call, "x-amz-storage-class:%s", upper);
	return 0;
}

static int write_marker(struct s3 *s3, const struct store_change *change, const GString *key,
			bool conditional, struct object *ret, struct error *err)
{
	/* A key that ends in a slash can hold data. That keeps the directory in being, and must stay (I7). */
	struct object present;
	AUTO(http_reply_clear) struct http_reply reply = {0};
	s3_probe(s3);
	int r = s3_head(s3, key, &present, NULL, &reply, err);
	if (r == 0 && present.size_bytes)
		ret->version[0] = '\0';
	if (r != -ENOENT && (r < 0 || present.size_bytes))
		return r;

	AUTO_CALL struct s3_call call = {.method = "PUT", .key = key, .brief = true};
	TRY(s3_metadata_add(s3, &call, change, err));
	s3_call_body(&call, "", 0);
	char version[VERSION_BYTES];
	if (conditional && r == -ENOENT)
		s3_conditions_add(s3, &call, FEATURE_PUT_IF_FREE, NULL);
	else if (conditional && s3_version_from_etag(http_header(&reply, "etag"), version))
		s3_conditions_add(s3, &call, FEATURE_PUT_IF_MATCH, version);
	TRY(s3_proceed(s3, change, 0, err));
	r = s3_call_run(&s3->client, &call, err);
	return conditional && (r == -ENOENT || s3_call_is_unsupported(&call, r)) ? -ESTALE : r;
}

static int write_directory(struct s3 *s3, const struct store_change *change, const GString *key,
			   struct object *ret, struct error *err)
{
	*ret = (struct object){.attributes = change->attributes, .version = "dir"};
	if (!key->len)
		return 0; /* The top of a bucket has no key to mark. */

	/* Nodes may make one directory at once. The last try is for servers that keep no real markers. */
	int r = -ESTALE;
	for (unsigned tries = 1; r == -ESTALE && tries <= MARKER_TRIES; tries++)
		r = write_marker(s3, change, key, tries < MARKER_TRIES, ret, err);
	return r;
}

static int write_symlink(struct s3 *s3, const struct store_change *change, struct s3_call *call,
			 const char *target, struct object *ret, struct error *err)
{
	char body[S3_SYMLINK_BYTES] = {0};
	ret->size_bytes = g_strlcpy(body, target, sizeof(body));
	if (ret->size_bytes >= PATH_MAX)
		return error_sys(err, -ENAMETOOLONG, "cannot store the target of %s", change->key);
	s3_call_body(call, body, sizeof(body));
	TRY(s3_publish(s3, change, call, err));
	if (!s3_version_from_etag(http_header(&call->reply, "etag"), ret->version))
		return s3_fail(&s3->client, call->key, err, -EIO, "the server gave no usable ETag");
	return 0;
}

static int write_send(const struct s3_upload *upload, struct s3_call *call, char ret_version[VERSION_BYTES],
		      struct error *err)
{
	if (upload->size_bytes <= S3_PART_BYTES_MIN)
		return s3_send_range(upload, call, 0, upload->size_bytes, ret_version, err);
	return s3_multipart(upload, call, S3_PART_BYTES_MIN, ret_version, err);
}

/* -EOPNOTSUPP if it has to be sent whole. */
static int write_append(const struct s3_upload *upload, struct store_prefix *prefix, bool *ret_parts_refused,
			char ret_version[VERSION_BYTES], struct error *err)
{
	AUTO_CALL struct s3_call call = {.method = "PUT", .key = upload->key};
	TRY(s3_metadata_add(upload->s3, &call, upload->change, err));
	TRY(write_add_class(upload->s3, &call, upload->change, NULL, err));
	return s3_append(upload, &call, prefix, ret_parts_refused, ret_version, err);
}

static int write_file(const struct s3_upload *upload, struct s3_call *call, struct store_prefix *prefix,
		      char ret_version[VERSION_BYTES], struct error *err)
{
	struct s3_features *features = &upload->s3->features;
	bool parts_refused = false;
	int r = prefix ? write_append(upload, prefix, &parts_refused, ret_version, err) : -EOPNOTSUPP;
	if (r != -EOPNOTSUPP)
		return r;
	TRY(write_send(upload, call, ret_version, err));
	if (parts_refused && !s3_features_have(features, FEATURE_PART_COPY))
		s3_features_learn(features, FEATURE_PART_COPY, false);
	return 0;
}

int s3_put(struct store *store, const struct store_change *change, const struct store_source *source,
	   struct object *ret, struct error *err)
{
	struct s3 *s3 = s3_of(store);
	g_autoptr(GString) key = NULL;
	TRY(write_resolve(s3, change, &key, err));
	if (key_is_directory(change->key))
		return write_finish(s3, write_directory(s3, change, key, ret, err), ret, ret, err);
	if (source->size_bytes > store->object_bytes_max)
		return s3_fail(&s3->client, key, err, -EFBIG, "an object holds at most %s; split the file",
			       units_size(store->object_bytes_max).text);

	AUTO_CALL struct s3_call call = {.method = "PUT", .key = key};
	TRY(s3_metadata_add(s3, &call, change, err));
	TRY(write_add_class(s3, &call, change, NULL, err));
	struct s3_upload upload = {.s3 = s3,
				   .change = change,
				   .key = key,
				   .size_bytes = source->size_bytes,
				   .fd = source->fd,
				   .data = source->data,
				   .chunk_sums = source->chunk_sums};
	struct object made = {.attributes = change->attributes, .size_bytes = source->size_bytes};
	int r;
	if (S_ISLNK(change->attributes.mode))
		r = write_symlink(s3, change, &call, source->target, &made, err);
	else
		r = write_file(&upload, &call, source->prefix, made.version, err);
	return write_finish(s3, r, &made, ret, err);
}

/* Setting our metadata replaces all of it, and a rename or a chmod must not lose what other clients set. */
static void write_carry_headers(const struct s3 *s3, struct s3_call *call, const struct http_reply *source)
{
	static const char *const kept[] = {"cache-control",
					   "content-disposition",
					   "content-encoding",
					   "content-language",
					   "content-type",
					   "expires",
					   NULL};
	GHashTableIter headers;
	g_hash_table_iter_init(&headers, source->headers);
	for (void *name, *value; g_hash_table_iter_next(&headers, &name, &value);) {
		bool foreign = g_str_has_prefix(name, S3_META) && !s3_metadata_is_ours(name);
		bool encryption = (g_str_equal(name, S3_SSE) || g_str_equal(name, S3_SSE_KEY)) &&
				  !s3_client_encrypts(&s3->client);
		if ((foreign || encryption || g_strv_contains(kept, name)) && *(char *)value &&
		    !strchr(value, '\r'))
			s3_call_header(call, "%s:%s", (char *)name, (char *)value);
	}
}

static int write_copy_by(struct s3_upload *upload, enum copy_method method, const struct http_reply *source,
			 struct object *made, struct error *err)
{
	struct s3 *s3 = upload->s3;
	AUTO_CALL struct s3_call call = {.method = "PUT", .key = upload->key};
	write_carry_headers(s3, &call, source);
	TRY(s3_metadata_add(upload->s3, &call, upload->change, err));
	TRY(write_add_class(s3, &call, upload->change, http_header(source, "x-amz-storage-class"), err));
	upload->relayed = method == COPY_RELAYED;
	if (method == COPY_RELAYED)
		return write_send(upload, &call, made->version, err);
	if (method == COPY_IN_PARTS)
		return s3_multipart(upload, &call, COPY_PART_BYTES, made->version, err);
	s3_call_header(&call, "x-amz-metadata-directive:REPLACE");
	int r = s3_send_range(upload, &call, 0, upload->size_bytes, made->version, err);
	if (r == -EACCES && err && http_header(source, "x-amz-tagging-count"))
		return error_set(err, r, "%s; its tags need s3:GetObjectTagging and s3:PutObjectTagging",
				 err->text);
	return r;
}

static bool write_can_copy_by(const struct s3_upload *upload, enum copy_method method, bool in_place)
{
	const struct s3 *s3 = upload->s3;
	bool contended = upload->change->contended;
	if (method == COPY_RELAYED || !upload->size_bytes)
		return method == COPY_RELAYED;
	/* Neither end can be checked between reading the bytes and showing them. */
	if (method == COPY_WHOLE)
		return upload->size_bytes <= COPY_BYTES_MAX && (in_place || !contended) &&
		       s3_features_have(&s3->features, FEATURE_COPY_SOURCE_IF_MATCH);
	/* Only a GET and a plain PUT are known to be conditional (I7). */
	return s3_may_copy_parts(s3, upload->from_key) &&
	       !(contended && upload->size_bytes <= S3_PART_BYTES_MIN);
}

/* A copy's condition can fail all the same: SeaweedFS compares another ETag for an encrypted source. */
static bool write_ends_are_unchanged(const struct s3_upload *upload)
{
	return s3_expect(upload->s3, upload->from_key, upload->from, NULL, NULL, NULL) == 0 &&
	       s3_expect(upload->s3, upload->key, upload->change->expected, NULL, NULL, NULL) == 0;
}

static int write_copy(struct s3_upload *upload, struct object *made, struct error *err)
{
	struct s3 *s3 = upload->s3;
	AUTO(http_reply_clear) struct http_reply source = {0};
	TRY(s3_expect(s3, upload->from_key, upload->from, NULL, &source, err));

	bool in_place = g_string_equal(upload->key, upload->from_key);
	/* One request is cheapest, and many servers can set attributes without copying anything. But it is
	 * not parallel. */
	s3_probe(s3);
	bool whole_first = in_place || upload->size_bytes <= COPY_PART_BYTES, parts_refused = false;
	enum copy_method methods[] = {whole_first ? COPY_WHOLE : COPY_IN_PARTS,
				      whole_first ? COPY_IN_PARTS : COPY_WHOLE, COPY_RELAYED};
	int r = -EOPNOTSUPP;
	for (size_t i = 0; r == -EOPNOTSUPP && i < G_N_ELEMENTS(methods); i++) {
		if (!write_can_copy_by(upload, methods[i], in_place))
			continue;
		r = write_copy_by(upload, methods[i], &source, made, err);
		if (r == -ESTALE && methods[i] != COPY_RELAYED && write_ends_are_unchanged(upload))
			return write_copy_by(upload, COPY_RELAYED, &source, made, err);
		if (r == 0 && (methods[i] == COPY_IN_PARTS ||
			       (parts_refused && !s3_features_have(&s3->features, FEATURE_PART_COPY))))
			s3_features_learn(&s3->features, FEATURE_PART_COPY, !parts_refused);
		parts_refused |= methods[i] == COPY_IN_PARTS;
	}
	return r;
}

int s3_copy(struct store *store, const struct store_change *change, const char *from_key,
	    const struct object *from, bool moving, struct object *ret, struct error *err)
{
	struct s3 *s3 = s3_of(store);
	g_autoptr(GString) key = NULL;
	g_autoptr(GString) source = NULL;
	TRY(write_resolve(s3, change, &key, err));
	struct object made = {.attributes = change->attributes, .size_bytes = from->size_bytes};
	int r = s3_resolve(s3, from_key, &source, err);
	if (r == 0) {
		struct s3_upload upload = {.s3 = s3,
					   .change = change,
					   .key = key,
					   .size_bytes = from->size_bytes,
					   .from_key = source,
					   .from = from};
		r = write_copy(&upload, &made, err);
	}
	return write_finish(s3, r, &made, ret, err);
}
