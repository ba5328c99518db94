#include "write.h"

#include "append.h"
#include "base/clock.h"
#include "conditions.h"
#include "copy.h"
#include "keys.h"
#include "links.h"
#include "markers.h"
#include "object.h"

#include <string.h>
#include <sys/stat.h>

/* A put or copy of a file or symlink. */
struct writing {
	struct s3 *s3;
	struct store_change change;
	GString *key;
	struct s3_former former;
	/* If it replaces one of rclone's links: that object, which goes once the key is written. */
	GString *link_key;
	struct object link;
	struct object made;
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

static void write_end(struct writing *writing)
{
	if (writing->key)
		g_string_free(writing->key, TRUE);
	if (writing->link_key)
		g_string_free(writing->link_key, TRUE);
	s3_former_clear(&writing->former);
}

static int write_begin(struct writing *writing, struct error *err)
{
	struct s3 *s3 = writing->s3;
	struct store_change *change = &writing->change;
	TRY(s3_may_write(s3, err));
	int r = s3_resolve(s3, change->key, &writing->key, err);
	if (r == -ENOENT)
		return change->expected ? -ESTALE : s3_accepts(&s3->store, change->key) ?: -ENOTDIR;
	if (r < 0 || !change->expected)
		return r;
	g_autoptr(GString) link_key = g_string_new_len(writing->key->str, (gssize)writing->key->len);
	writing->link = *change->expected;
	if (!s3_link_locate(link_key, &writing->link))
		return 0;
	change->expected = NULL;
	writing->link_key = g_steal_pointer(&link_key);
	return s3_expect(s3, writing->link_key, &writing->link, NULL, NULL, err);
}

static int write_finish(struct writing *writing, int result, struct object *ret, struct error *err)
{
	struct s3 *s3 = writing->s3;
	if (result < 0)
		return result == -ENOENT ? -ESTALE : s3_confirm_denial(s3, result, err);
	*ret = writing->made;
	ret->as_of_ns = (s3->client.date_s + 1) * NS_PER_S - 1; /* It has no later time than the reply. */
	/* If it stays, it shows as a file. */
	if (writing->link_key && s3_expect(s3, writing->link_key, &writing->link, NULL, NULL, NULL) == 0)
		s3_delete(s3, writing->link_key, NULL);
	return 0;
}

static int write_symlink(struct writing *writing, const char *target, struct error *err)
{
	struct s3 *s3 = writing->s3;
	char body[S3_SYMLINK_BYTES] = {0};
	writing->made.size_bytes = g_strlcpy(body, target, sizeof(body));
	if (writing->made.size_bytes >= PATH_MAX)
		return error_sys(err, -ENAMETOOLONG, "cannot store the target of %s", writing->change.key);
	AUTO_CALL struct s3_call call = {.method = "PUT", .key = writing->key};
	TRY(s3_former_add_headers(s3, &call, &writing->change, &writing->former, err));
	s3_call_body(&call, body, sizeof(body));
	TRY(s3_publish(s3, &writing->change, &call, err));
	if (!s3_version_from_etag(http_header(&call.reply, "etag"), writing->made.version))
		return s3_fail(&s3->client, call.key, err, -EIO, "the server gave no usable ETag");
	return 0;
}

static int write_start_call(struct writing *writing, struct s3_call *call, struct error *err)
{
	*call = (struct s3_call){.method = "PUT", .key = writing->key};
	TRY(s3_former_add_headers(writing->s3, call, &writing->change, &writing->former, err));
	return s3_former_add_tags(writing->s3, call, &writing->former, err);
}

static int write_file(struct writing *writing, const struct store_source *source, struct error *err)
{
	struct s3_features *features = &writing->s3->features;
	struct s3_upload upload = {.s3 = writing->s3,
				   .change = &writing->change,
				   .key = writing->key,
				   .size_bytes = source->size_bytes,
				   .fd = source->fd,
				   .data = source->data,
				   .chunk_sums = source->chunk_sums};
	bool parts_refused = false;
	AUTO_CALL struct s3_call append = {0}, whole = {0};
	if (source->prefix) {
		TRY(write_start_call(writing, &append, err));
		int r = s3_append(&upload, &append, source->prefix, &parts_refused, writing->made.version,
				  err);
		if (r != -EOPNOTSUPP)
			return r;
	}
	TRY(write_start_call(writing, &whole, err));
	TRY(s3_send(&upload, &whole, writing->made.version, err));
	if (parts_refused && !s3_features_have(features, FEATURE_PART_COPY))
		s3_features_learn(features, FEATURE_PART_COPY, false);
	return 0;
}

/* Call it once the former object has been looked at. */
static void write_settle_attributes(struct writing *writing, uint64_t size_bytes)
{
	const struct s3_former *former = &writing->former;
	writing->made = (struct object){.attributes = writing->change.attributes, .size_bytes = size_bytes};
	if (former->key && g_string_equal(former->key, writing->key) &&
	    former->object.size_bytes == size_bytes &&
	    (former->same_bytes ||
	     !attributes_grant_alike(&former->object.attributes, &writing->made.attributes)))
		s3_former_outlast(writing->s3, &writing->change, &former->reply);
}

static int write_put(struct writing *writing, const struct store_source *source, struct error *err)
{
	struct s3 *s3 = writing->s3;
	TRY(write_begin(writing, err));
	if (key_is_directory(writing->change.key))
		return s3_marker_put(s3, &writing->change, writing->key, &writing->made, err);
	if (source->size_bytes > s3->store.object_bytes_max)
		return s3_fail(&s3->client, writing->key, err, -EFBIG,
			       "an object holds at most %s; split the file",
			       units_size(s3->store.object_bytes_max).text);
	TRY(s3_former_of_put(s3, &writing->change, &writing->former, err));
	write_settle_attributes(writing, source->size_bytes);
	if (S_ISLNK(writing->change.attributes.mode))
		return write_symlink(writing, source->target, err);
	return s3_former_explain(&writing->former, write_file(writing, source, err), err);
}

int s3_put(struct store *store, const struct store_change *change, const struct store_source *source,
	   struct object *ret, struct error *err)
{
	AUTO(write_end) struct writing writing = {s3_of(store), *change};
	return write_finish(&writing, write_put(&writing, source, err), ret, err);
}

static int write_copy(struct writing *writing, const char *from_key, const struct object *from,
		      struct error *err)
{
	struct s3_former *source = &writing->former;
	TRY(write_begin(writing, err));
	TRY(s3_former_of_copy(writing->s3, &writing->change, from_key, from, source, err));
	write_settle_attributes(writing, from->size_bytes);
	/* One of s3fs's symlinks may so far have been taken for a file. It stays what it is. */
	writing->made.guessed = S_ISLNK(source->object.attributes.mode);
	if (writing->made.guessed)
		writing->change.attributes = source->object.attributes;
	struct s3_upload upload = {.s3 = writing->s3,
				   .change = &writing->change,
				   .key = writing->key,
				   .size_bytes = from->size_bytes,
				   .from_key = source->key,
				   .from = from};
	return s3_former_explain(source, s3_copy_object(&upload, source, writing->made.version, err), err);
}

int s3_copy(struct store *store, const struct store_change *change, const char *from_key,
	    const struct object *from, bool moving, struct object *ret, struct error *err)
{
	AUTO(write_end) struct writing writing = {s3_of(store), *change};
	return write_finish(&writing, write_copy(&writing, from_key, from, err), ret, err);
}
