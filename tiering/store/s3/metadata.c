#include "metadata.h"

#include "base/clock.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

/* An object has the second only if it has an ACL, without which its mode would give more access. */
#define FORMAT_PLAIN 1
#define FORMAT_WITH_ACL 2
#define HEADER_ACL S3_METADATA "-acl"
#define HEADER_MODE S3_META "mode"
#define HEADER_UID S3_META "uid"
#define HEADER_GID S3_META "gid"
#define HEADER_MTIME S3_META "mtime"
#define NOT_STORED "-"
#define NO_WRITE_ID "."
#define METADATA_BYTES_MAX 2048
#define NS_DIGITS 9

enum word {
	WORD_FORMAT,
	WORD_MODE,
	WORD_UID,
	WORD_GID,
	WORD_MTIME,
	WORD_WRITER,
	WORD_COUNT
};

static bool metadata_number(const char *text, unsigned base, uint32_t max, uint32_t *ret)
{
	guint64 number;
	if (!text || !g_ascii_string_to_unsigned(text, base, 0, max, &number, NULL))
		return false;
	*ret = (uint32_t)number;
	return true;
}

/* Whether an object that is listed like this one can have the mode. */
static bool metadata_kind_fits(const struct object *object, uint32_t mode)
{
	if (S_ISDIR(object->attributes.mode))
		return S_ISDIR(mode);
	if (S_ISLNK(mode))
		return object->size_bytes == S3_SYMLINK_BYTES ||
		       (object->size_bytes && object->size_bytes < PATH_MAX);
	return S_ISREG(mode) || (S_ISDIR(mode) && !object->size_bytes);
}

/* Returns 1 if the header is there and makes sense. */
static int metadata_read_own(const struct http_reply *reply, struct object *object, struct s3_writer *writer)
{
	g_auto(GStrv) words = g_strsplit(http_header(reply, S3_METADATA) ?: "", " ", WORD_COUNT + 1);
	struct attributes found = object->attributes;
	uint32_t format;
	if (!metadata_number(words[WORD_FORMAT], 10, UINT32_MAX, &format))
		return 0;
	if (format > FORMAT_WITH_ACL)
		return -EPROTONOSUPPORT;
	if (g_strv_length(words) != WORD_COUNT ||
	    !g_ascii_string_to_signed(words[WORD_MTIME], 10, INT64_MIN, INT64_MAX, &found.mtime_ns, NULL))
		return 0;
	found.defaulted = g_str_equal(words[WORD_MODE], NOT_STORED);
	if (!found.defaulted && !(metadata_number(words[WORD_MODE], 8, UINT16_MAX, &found.mode) &&
				  metadata_number(words[WORD_UID], 10, UINT32_MAX, &found.uid) &&
				  metadata_number(words[WORD_GID], 10, UINT32_MAX, &found.gid) &&
				  metadata_kind_fits(object, found.mode)))
		return 0;
	object->attributes = found;

	g_auto(GStrv) ids = g_strsplit(words[WORD_WRITER], "+", 2);
	if (ids[0] && !g_str_equal(ids[0], NO_WRITE_ID))
		g_strlcpy(writer->write_id, ids[0], sizeof(writer->write_id));
	if (ids[0] && ids[1])
		g_strlcpy(writer->node, ids[1], sizeof(writer->node));
	return 1;
}

/* s3fs writes a mode in decimal and rclone in octal, and neither says so. The file type tells. */
static bool metadata_their_mode(const char *text, const struct object *object, uint32_t *ret)
{
	uint32_t octal = UINT32_MAX, decimal = UINT32_MAX, type = object->attributes.mode & S_IFMT;
	metadata_number(text, 8, UINT16_MAX, &octal);
	if (text && *text != '0')
		metadata_number(text, 10, UINT16_MAX, &decimal);
	if (octal != UINT32_MAX && metadata_kind_fits(object, octal))
		*ret = octal;
	else if (decimal != UINT32_MAX && metadata_kind_fits(object, decimal))
		*ret = decimal;
	else if (octal <= ALLPERMS || decimal <= ACCESSPERMS) /* Where both make sense, the lesser (I10). */
		*ret = type | ((octal <= ALLPERMS ? octal : ALLPERMS) &
			       (decimal <= ACCESSPERMS ? decimal : ALLPERMS));
	else
		return false;
	return true;
}

/* Seconds, perhaps with a fraction. */
static bool metadata_their_time(const char *text, int64_t *ret_ns)
{
	g_auto(GStrv) parts = g_strsplit(text ?: "", ".", 2);
	const int64_t limit_s = INT64_MAX / NS_PER_S - 1;
	int64_t seconds, fraction_ns = 0;
	if (!parts[0] || !g_ascii_string_to_signed(parts[0], 10, -limit_s, limit_s, &seconds, NULL))
		return false;
	const char *digit = parts[1] ?: "";
	if (digit[strspn(digit, "0123456789")])
		return false;
	for (int i = 0; i < NS_DIGITS; i++)
		fraction_ns = fraction_ns * 10 + (*digit ? *digit++ - '0' : 0);
	*ret_ns = seconds * NS_PER_S + (*text == '-' ? -fraction_ns : fraction_ns);
	return true;
}

static void metadata_read_theirs(const struct http_reply *reply, struct object *object)
{
	struct attributes *found = &object->attributes;
	bool has_mode = metadata_their_mode(http_header(reply, HEADER_MODE), object, &found->mode);
	bool has_uid = metadata_number(http_header(reply, HEADER_UID), 10, UINT32_MAX - 1, &found->uid);
	bool has_gid = metadata_number(http_header(reply, HEADER_GID), 10, UINT32_MAX - 1, &found->gid);
	found->defaulted &= !has_mode && !has_uid && !has_gid;
	metadata_their_time(http_header(reply, HEADER_MTIME), &found->mtime_ns);
}

int s3_metadata_read(const struct http_reply *reply, struct object *object, struct s3_writer *ret_writer)
{
	*ret_writer = (struct s3_writer){0};
	object->attributes.defaulted = true;
	int has_own = metadata_read_own(reply, object, ret_writer);
	TRY(has_own);
	/* The first release names no node, and left other tools' headers as they were. */
	if (!has_own || *ret_writer->node)
		metadata_read_theirs(reply, object);
	if (!object->attributes.defaulted && !acl_parse(http_header(reply, HEADER_ACL), &object->attributes))
		acl_shut_out_others(&object->attributes);
	return 0;
}

bool s3_metadata_is_from_other_node(const struct s3 *s3, const struct http_reply *reply)
{
	const char *node = strrchr(http_header(reply, S3_METADATA) ?: "", '+');
	return node && !g_str_equal(node + 1, s3->node);
}

bool s3_metadata_is_ours(const char *name)
{
	return g_strv_contains((const char *const[]){S3_METADATA, HEADER_ACL, HEADER_MODE, HEADER_UID,
						     HEADER_GID, HEADER_MTIME, NULL},
			       name);
}

/* As S3 counts: names without their prefix, and values. */
static size_t metadata_bytes(const struct s3_call *call)
{
	size_t bytes = 0;
	for (unsigned i = 0; i < call->headers->len; i++)
		if (g_str_has_prefix(call->headers->pdata[i], S3_META))
			bytes += strlen(call->headers->pdata[i]) - strlen(S3_META ":");
	return bytes;
}

static void metadata_add_own(const struct s3 *s3, struct s3_call *call, const struct store_change *change)
{
	const struct attributes *given = &change->attributes;
	g_autofree char *acl = acl_format(given);
	g_autofree char *access = given->defaulted
					  ? g_strdup(NOT_STORED " " NOT_STORED " " NOT_STORED)
					  : g_strdup_printf("%o %u %u", given->mode, given->uid, given->gid);
	s3_call_header(call, S3_METADATA ":%d %s %" PRId64 " %s+%s", acl ? FORMAT_WITH_ACL : FORMAT_PLAIN,
		       access, given->mtime_ns,
		       change->write_id && *change->write_id ? change->write_id : NO_WRITE_ID, s3->node);
	if (acl)
		s3_call_header(call, HEADER_ACL ":%s", acl);
}

static void metadata_add_theirs(struct s3_call *call, const struct attributes *given)
{
	if (given->mtime_ns > 0) /* They disagree about earlier times. */
		s3_call_header(call, HEADER_MTIME ":%" PRId64 ".%0*" PRId64, given->mtime_ns / NS_PER_S,
			       NS_DIGITS, given->mtime_ns % NS_PER_S);
	if (given->defaulted)
		return;
	s3_call_header(call, HEADER_MODE ":0%o", given->mode); /* With the zero, both read it as octal. */
	s3_call_header(call, HEADER_UID ":%u", given->uid);
	s3_call_header(call, HEADER_GID ":%u", given->gid);
}

int s3_metadata_add(const struct s3 *s3, struct s3_call *call, const struct store_change *change,
		    struct error *err)
{
	/* A symlink is known only by its mode. */
	struct store_change stated = *change;
	stated.attributes.defaulted &= !S_ISLNK(change->attributes.mode);
	unsigned before = call->headers ? call->headers->len : 0;
	metadata_add_own(s3, call, &stated);
	unsigned with_own = call->headers->len;
	size_t bytes = metadata_bytes(call);
	if (!g_str_has_prefix(change->key, STORE_PRIVATE))
		metadata_add_theirs(call, &stated.attributes);

	if (metadata_bytes(call) > METADATA_BYTES_MAX)
		g_ptr_array_set_size(call->headers, (int)with_own);
	if (bytes <= METADATA_BYTES_MAX)
		return 0;
	g_ptr_array_set_size(call->headers, (int)before);
	if (stated.attributes.defaulted)
		return 0;
	return s3_fail(
		&s3->client, call->key, err, -EFBIG,
		"its mode, owner and ACL bring its user metadata to %zu bytes, and S3 takes %d; remove "
		"some of that metadata, or of the ACL",
		bytes, METADATA_BYTES_MAX);
}
