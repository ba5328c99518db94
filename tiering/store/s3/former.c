#include "former.h"

#include "base/clock.h"
#include "base/log.h"
#include "keys.h"
#include "media_types.h"
#include "metadata.h"
#include "object.h"
#include "sigv4.h"

#include <string.h>
#include <sys/stat.h>

#define STORAGE_CLASS "x-amz-storage-class"
/* A reply to a write may come in the second after the one that the object is dated. */
#define DISTINCT_AFTER_S 2

static bool former_is_one_of(const char *text, const char *const *texts)
{
	return text && g_strv_contains(texts, text);
}

void s3_former_clear(struct s3_former *former)
{
	if (former->key)
		g_string_free(former->key, TRUE);
	http_reply_clear(&former->reply);
	g_free(former->tags);
	*former = (struct s3_former){0};
}

void s3_former_outlast(struct s3 *s3, const struct store_change *change, const struct http_reply *reply)
{
	int64_t age_s = http_parse_date(http_header(reply, "date")) -
			http_parse_date(http_header(reply, "last-modified"));
	if (age_s >= 0 && age_s < DISTINCT_AFTER_S && !change->contended &&
	    s3_metadata_is_from_other_node(s3, reply))
		g_usleep((DISTINCT_AFTER_S - age_s) * G_USEC_PER_SEC);
}

static int former_look(struct s3 *s3, const char *key, const struct object *seen, struct s3_former *former,
		       struct error *err)
{
	TRY(s3_resolve(s3, key, &former->key, err));
	return s3_expect(s3, former->key, seen, &former->object, &former->reply, err);
}

int s3_former_of_copy(struct s3 *s3, struct store_change *change, const char *from_key,
		      const struct object *from, struct s3_former *ret, struct error *err)
{
	TRY(former_look(s3, from_key, from, ret, err));
	ret->same_bytes = true;
	store_note_former(change, &ret->object.attributes);
	return 0;
}

int s3_former_of_put(struct s3 *s3, struct store_change *change, struct s3_former *ret, struct error *err)
{
	const struct store_former *own = change->former;
	const struct object *seen = own ? own->object : change->expected;
	if (!seen || !S_ISREG(seen->attributes.mode) || !S_ISREG(change->attributes.mode) ||
	    g_str_has_prefix(change->key, STORE_PRIVATE))
		return 0;
	int r = former_look(s3, own ? own->key : change->key, seen, ret, err);
	if (r == 0 && S_ISREG(ret->object.attributes.mode)) {
		store_note_former(change, &ret->object.attributes);
		return 0;
	}
	s3_former_clear(ret);
	/* If it is the key itself that has changed, the put says so. */
	return r == -ESTALE || r == -ENOENT || r == -EACCES || r == -ENODATA ? 0 : r;
}

static const char *former_header(const struct s3_former *former, const char *name)
{
	const char *value = http_header(&former->reply, name);
	return value && *value && !strchr(value, '\r') ? value : NULL;
}

static bool former_keeps(const struct s3 *s3, const struct s3_former *former, const char *name)
{
	static const char *const content[] = {"cache-control",
					      "content-disposition",
					      "content-encoding",
					      "content-language",
					      "expires",
					      "x-amz-website-redirect-location",
					      NULL};
	/* With the old bytes' MD5, rclone and s3cmd would take the new ones for damaged. */
	static const char *const sums[] = {S3_META "md5chksum", S3_META "s3cmd-attrs", NULL};
	static const char *const encryption[] = {S3_SSE, S3_SSE_KEY, NULL};
	if (former_is_one_of(name, sums))
		return former->same_bytes;
	if (former_is_one_of(name, encryption))
		return !s3_client_encrypts(&s3->client);
	return g_str_has_prefix(name, S3_META) ? !s3_metadata_is_ours(name) : former_is_one_of(name, content);
}

static const char *former_content_type(const struct s3_former *former, const struct store_change *change)
{
	static const char *const untyped[] = {"binary/octet-stream", "application/octet-stream", NULL};
	const char *present = former_header(former, "content-type");
	if (S_ISDIR(change->attributes.mode))
		return present ?: S3_DIRECTORY_TYPE;
	/* A temporary name had no type to give. */
	if (present && !(former_is_one_of(present, untyped) && !media_type_of(former->key->str)))
		return present;
	return (S_ISREG(change->attributes.mode) ? media_type_of(change->key) : NULL) ?: present;
}

static bool former_is_archive(const char *class)
{
	return former_is_one_of(class, (const char *const[]){"GLACIER", "DEEP_ARCHIVE", NULL});
}

/* Symlinks, markers and our own records must stay readable at once, so they get the default class. */
static int former_add_class(struct s3 *s3, struct s3_call *call, const struct store_change *change,
			    const struct s3_former *former, struct error *err)
{
	const char *present = former_header(former, STORAGE_CLASS);
	if (!former->same_bytes && former_is_archive(present)) /* What has just been written is wanted. */
		present = NULL;
	const char *class = change->storage_class ?: present ?: s3->client.settings.cold->storage_class;
	if (!class || !S_ISREG(change->attributes.mode) || g_str_has_prefix(change->key, STORE_PRIVATE))
		return 0;
	if (!http_is_plain(class))
		return error_set(err, -EINVAL, "'%s' is not a storage class", class);
	g_autofree char *upper = g_ascii_strup(class, -1);
	if (former_is_archive(upper) && !atomic_exchange(&s3->warned_of_archive, true))
		log_warning("files in the storage class %s cannot be renamed, nor read once they leave "
			    "flash, until they are restored; GLACIER_IR needs no restoring",
			    upper);
	s3_call_header(call, STORAGE_CLASS ":%s", upper);
	return 0;
}

int s3_former_add_headers(struct s3 *s3, struct s3_call *call, const struct store_change *change,
			  const struct s3_former *former, struct error *err)
{
	if (former->reply.headers) {
		GHashTableIter headers;
		g_hash_table_iter_init(&headers, former->reply.headers);
		for (void *name, *value; g_hash_table_iter_next(&headers, &name, &value);)
			if (former_keeps(s3, former, name) && former_header(former, name))
				s3_call_header(call, "%s:%s", (char *)name, (char *)value);
	}
	const char *type = former_content_type(former, change);
	if (type)
		s3_call_header(call, "content-type:%s", type);
	TRY(former_add_class(s3, call, change, former, err));
	return s3_metadata_add(s3, call, change, err);
}

static int former_read_tags(struct s3 *s3, struct s3_former *former, struct error *err)
{
	AUTO_CALL struct s3_call call = {
		.method = "GET", .key = former->key, .query = "tagging=", .root = "Tagging"};
	int r = s3_call_run(&s3->client, &call, err);
	if (r < 0)
		return r == -ENOENT || s3_call_is_unsupported(&call, r) ? 0 : r;
	GString *tags = g_string_new(NULL);
	const struct xml *set = xml_child(call.xml, "TagSet");
	for (const struct xml *tag = set ? set->first : NULL; tag; tag = tag->next) {
		const char *name = xml_text(tag, "Key") ?: "", *value = xml_text(tag, "Value") ?: "";
		g_autofree char *encoded_name = sigv4_encode(name, strlen(name), false);
		g_autofree char *encoded_value = sigv4_encode(value, strlen(value), false);
		g_string_append_printf(tags, "%s%s=%s", tags->len ? "&" : "", encoded_name, encoded_value);
	}
	former->tags = g_string_free(tags, FALSE);
	return 0;
}

static bool former_shows_tags(const struct s3_former *former)
{
	const char *count = former_header(former, "x-amz-tagging-count");
	return count && !g_str_equal(count, "0");
}

/* AWS shows no tags to a role that may not read them, and denies it the question whether or not there are
 * any. To refuse the change would refuse every overwrite, so this only warns. */
static void former_warn_of_hidden_tags(struct s3 *s3, struct s3_former *former)
{
	if (g_strcmp0(former_header(former, "server"), "AmazonS3") != 0 ||
	    atomic_exchange(&s3->asked_for_tags, true))
		return;
	int r = former_read_tags(s3, former, &(struct error){""});
	if (r == -EACCES)
		log_warning("the role may not read tags, so an object that has any loses them when it is "
			    "overwritten; to keep them, allow s3:GetObjectTagging and s3:PutObjectTagging");
	else if (r < 0)
		s3->asked_for_tags = false;
}

int s3_former_add_tags(struct s3 *s3, struct s3_call *call, struct s3_former *former, struct error *err)
{
	if (former_shows_tags(former) && !former->tags)
		TRY(former_read_tags(s3, former, err));
	else if (!former->tags)
		former_warn_of_hidden_tags(s3, former);
	if (former->tags && *former->tags)
		s3_call_header(call, "x-amz-tagging:%s", former->tags);
	return 0;
}

int s3_former_explain(const struct s3_former *former, int result, struct error *err)
{
	/* AWS does not count an object's tags for those who may not read them, and yet denies a copy. */
	if (result == -EACCES && (former->same_bytes || former_shows_tags(former)))
		g_strlcat(err->text,
			  "; an object with tags also needs s3:GetObjectTagging and s3:PutObjectTagging",
			  sizeof(err->text));
	return result;
}
