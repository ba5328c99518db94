#include "write.h"

#include "conditions.h"
#include "keys.h"
#include "multipart.h"
#include "object.h"
#include "page.h"

#include <string.h>
#include <sys/stat.h>

#define PUT_PART_BYTES (UINT64_C(8) << 20)
#define COPY_PART_BYTES (UINT64_C(128) << 20)
#define COPY_BYTES_MAX UINT64_C(5000000000)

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

static void write_add_metadata(struct s3_call *call, const struct store_change *change)
{
	g_autofree char *metadata = s3_metadata(change);
	s3_call_header(call, S3_METADATA ":%s", metadata);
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
	s3_call_header(call, "x-amz-storage-class:%s", upper);
	return 0;
}

static int write_directory(struct s3 *s3, const struct store_change *change, const GString *key,
			   struct object *ret, struct error *err)
{
	*ret = (struct object){.attributes = change->attributes, .version = "dir"};
	if (!key->len)
		return 0; /* The top of a bucket has no key to mark. */

	/* A key that ends in a slash can hold data. That keeps the directory in being, and must stay (I7). */
	struct object present;
	int r = s3_head(s3, key, &present, NULL, NULL, err);
	if (r == 0 && present.size_bytes)
		ret->version[0] = '\0';
	if (r != -ENOENT && (r < 0 || present.size_bytes))
		return r;

	AUTO_CALL struct s3_call call = {.method = "PUT", .key = key};
	write_add_metadata(&call, change);
	s3_call_body(&call, "", 0);
	TRY(s3_proceed(s3, change, 0, err));
	return s3_call_run(&s3->client, &call, err);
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
	if (upload->size_bytes <= PUT_PART_BYTES)
		return s3_send_range(upload, call, 0, upload->size_bytes, ret_version, err);
	return s3_multipart(upload, call, PUT_PART_BYTES, ret_version, err);
}

int s3_put(struct store *store, const struct store_change *change, const struct store_source *source,
	   struct object *ret, struct error *err)
{
	struct s3 *s3 = s3_of(store);
	g_autoptr(GString) key = NULL;
	TRY(write_resolve(s3, change, &key, err));
	if (key_is_directory(change->key))
		return s3_confirm_denial(s3, write_directory(s3, change, key, ret, err), err);
	if (source->size_bytes > store->object_bytes_max)
		return s3_fail(&s3->client, key, err, -EFBIG,
			       "an object holds at most 5 TiB; split the file");

	AUTO_CALL struct s3_call call = {.method = "PUT", .key = key};
	write_add_metadata(&call, change);
	TRY(write_add_class(s3, &call, change, NULL, err));
	struct s3_upload upload = {.s3 = s3,
				   .change = change,
				   .key = key,
				   .size_bytes = source->size_bytes,
				   .fd = source->fd,
				   .data = source->data};
	struct object made = {.attributes = change->attributes, .size_bytes = source->size_bytes};
	int r;
	if (S_ISLNK(change->attributes.mode))
		r = write_symlink(s3, change, &call, source->target, &made, err);
	else
		r = write_send(&upload, &call, made.version, err);
	if (r == 0)
		*ret = made;
	return r == -ENOENT ? -ESTALE : s3_confirm_denial(s3, r, err);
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
		bool foreign = g_str_has_prefix(name, "x-amz-meta-") && strcmp(name, S3_METADATA) != 0;
		bool encryption = (g_str_equal(name, S3_SSE) || g_str_equal(name, S3_SSE_KEY)) &&
				  !s3_client_encrypts(&s3->client);
		if ((foreign || encryption || g_strv_contains(kept, name)) && *(char *)value &&
		    !strchr(value, '\r'))
			s3_call_header(call, "%s:%s", (char *)name, (char *)value);
	}
}

static int write_copy(struct s3_upload *upload, struct object *made, struct error *err)
{
	struct s3 *s3 = upload->s3;
	AUTO(http_reply_clear) struct http_reply source = {0};
	TRY(s3_expect(s3, upload->from_key, upload->from, &source, err));

	AUTO_CALL struct s3_call call = {.method = "PUT", .key = upload->key};
	write_carry_headers(s3, &call, &source);
	write_add_metadata(&call, upload->change);
	TRY(write_add_class(s3, &call, upload->change, http_header(&source, "x-amz-storage-class"), err));
	if (!upload->size_bytes) {
		struct s3_upload empty = {.s3 = s3, .change = upload->change, .key = upload->key, .data = ""};
		return s3_send_range(&empty, &call, 0, 0, made->version, err);
	}
	/* One request is cheapest, and many servers can set attributes without copying anything. But it is
	 * not parallel, and neither end can be checked between reading the bytes and showing them. */
	bool in_place = g_string_equal(upload->key, upload->from_key);
	if (upload->size_bytes <= (in_place ? COPY_BYTES_MAX : COPY_PART_BYTES) &&
	    (in_place || !upload->change->contended) && s3_conditions_cover_source(s3)) {
		s3_call_header(&call, "x-amz-metadata-directive:REPLACE");
		return s3_send_range(upload, &call, 0, upload->size_bytes, made->version, err);
	}
	/* Only a GET and a plain PUT are known to be conditional (I7). And Ceph decodes the name of a part's
	 * source twice, so with % or ? in it, it copies another key or crashes. */
	upload->relayed = (upload->change->contended && upload->size_bytes <= PUT_PART_BYTES) ||
			  strpbrk(upload->from_key->str, "%?");
	if (upload->relayed)
		return write_send(upload, &call, made->version, err);
	return s3_multipart(upload, &call, COPY_PART_BYTES, made->version, err);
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
	if (r == 0)
		*ret = made;
	return r == -ENOENT ? -ESTALE : s3_confirm_denial(s3, r, err);
}
