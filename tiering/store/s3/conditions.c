/* I7: a change replaces only what it has seen.
 *
 * Servers differ in which conditions they honour, and some accept one and ignore it. So the first write tries
 * them on a key of our own, and a HEAD just before each change stands in for those that did not hold.
 */
#include "conditions.h"

#include "object.h"
#include "page.h"
#include "sigv4.h"

#include <string.h>

#define NO_VERSION "00000000000000000000000000000000"

enum condition {
	CONDITION_PROBED = 1,
	CONDITION_FREE = 2,        /* If-None-Match: * refuses a key that is taken. */
	CONDITION_MATCH = 4,       /* If-Match tells one version from another, */
	CONDITION_MATCH_BARE = 8,  /* though only if the ETag has no quotes, */
	CONDITION_MATCH_GONE = 16, /* and it refuses a key that is gone. */
	CONDITION_DELETE = 32,     /* So does If-Match on a DELETE. MinIO ignores it. */
	CONDITION_SOURCE = 64,     /* So does the condition on a copy's source. Ceph 16 ignores it. */
};

static void conditions_match(struct s3_call *call, unsigned conditions, const char *version)
{
	const char *quote = conditions & CONDITION_MATCH_BARE ? "" : "\"";
	s3_call_header(call, "if-match:%s%s%s", quote, version, quote);
}

/* Writes the probe, if it is `version`; if it is free, for ""; or in any case, for NULL. */
static int conditions_try(struct s3 *s3, const GString *key, unsigned conditions, const char *version,
			  char ret_version[VERSION_BYTES])
{
	AUTO_CALL struct s3_call call = {.method = "PUT", .key = key};
	s3_call_body(&call, "probe", strlen("probe"));
	if (version && *version)
		conditions_match(&call, conditions, version);
	else if (version)
		s3_call_header(&call, "if-none-match:*");
	int r = s3_call_run(&s3->client, &call, NULL);
	if (r == 0 && ret_version && !s3_version_from_etag(http_header(&call.reply, "etag"), ret_version))
		return -EIO;
	return r == -ENOENT ? -ESTALE : r;
}

/* Removes the probe, if it is `version`; or in any case, for NULL. */
static int conditions_delete(struct s3 *s3, const GString *key, unsigned conditions, const char *version)
{
	AUTO_CALL struct s3_call call = {.method = "DELETE", .key = key};
	if (version)
		conditions_match(&call, conditions, version);
	return s3_call_run(&s3->client, &call, NULL);
}

static int conditions_copy_no_version(struct s3 *s3, const GString *key)
{
	AUTO_CALL struct s3_call call = {.method = "PUT", .key = key, .root = "CopyObjectResult"};
	g_autofree char *source = sigv4_encode(key->str, key->len, true);
	s3_call_header(&call, "x-amz-copy-source:/%s/%s", s3->client.settings.bucket, source);
	s3_call_header(&call, "x-amz-copy-source-if-match:\"" NO_VERSION "\"");
	s3_call_header(&call, "x-amz-metadata-directive:REPLACE");
	return s3_call_run(&s3->client, &call, NULL);
}

/* Returns 0 if the server could not be asked. */
static unsigned conditions_probe(struct s3 *s3)
{
	g_autoptr(GString) key = g_string_new(s3->client.settings.prefix);
	g_string_append_printf(key, STORE_PRIVATE "probe-%s", s3->node);
	char version[VERSION_BYTES] = "";
	int r = conditions_try(s3, key, 0, NULL, version);
	if (r < 0)
		return r == -EHOSTUNREACH || r == -ENXIO ? 0 : CONDITION_PROBED;

	unsigned found = CONDITION_PROBED;
	if (conditions_try(s3, key, found, "", NULL) == -ESTALE)
		found |= CONDITION_FREE;
	r = conditions_try(s3, key, found, version, version);
	if (r == -ESTALE) {
		found |= CONDITION_MATCH_BARE;
		r = conditions_try(s3, key, found, version, version);
	}
	if (r == 0 && conditions_try(s3, key, found, NO_VERSION, NULL) == -ESTALE)
		found |= CONDITION_MATCH;
	if (conditions_copy_no_version(s3, key) == -ESTALE)
		found |= CONDITION_SOURCE;
	r = conditions_delete(s3, key, found, NO_VERSION);
	if (r == -ESTALE && (r = conditions_delete(s3, key, found, version)) == 0)
		found |= CONDITION_DELETE;
	if (r < 0)
		r = conditions_delete(s3, key, found, NULL);
	if (r == 0 && (found & CONDITION_MATCH)) {
		if (conditions_try(s3, key, found, version, NULL) == -ESTALE)
			found |= CONDITION_MATCH_GONE;
		else
			r = conditions_delete(s3, key, found, NULL);
	}
	return r == -EHOSTUNREACH ? 0 : found;
}

/* Changes that come during the probe wait for it. If it fails, they make do with a HEAD. */
static unsigned conditions_known(struct s3 *s3)
{
	unsigned probes = s3->probes;
	LOCKED(&s3->probing);
	if (!s3->conditions && s3->probes == probes) {
		s3->conditions = conditions_probe(s3);
		s3->probes++;
	}
	return s3->conditions;
}

bool s3_conditions_cover_source(struct s3 *s3)
{
	return conditions_known(s3) & CONDITION_SOURCE;
}

bool s3_conditions_add_to_delete(struct s3 *s3, struct s3_call *call, const char *version)
{
	unsigned conditions = conditions_known(s3);
	if (conditions & CONDITION_DELETE)
		conditions_match(call, conditions, version);
	return conditions & CONDITION_DELETE;
}

int s3_proceed(struct s3 *s3, const struct store_change *change, uint64_t sent_bytes, struct error *err)
{
	if (s3->store.stopping || (change->proceed && !change->proceed(change->arg, sent_bytes)))
		return error_set(err, -ECANCELED, "the change to %s was called off", change->key);
	return 0;
}

int s3_publish(struct s3 *s3, const struct store_change *change, struct s3_call *call, struct error *err)
{
	unsigned conditions = conditions_known(s3);
	const struct object *expected = change->expected;
	/* Only a plain PUT was probed. A copy or a completion, which answer in XML, may ignore its condition.
	 */
	bool proven = !call->root && (conditions & (expected ? CONDITION_MATCH_GONE : CONDITION_FREE));
	if (!proven)
		TRY(s3_expect(s3, call->key, expected, NULL, err));

	/* On a copy, some servers apply these to the source, and others refuse them. */
	bool copy = g_strcmp0(call->root, "CopyObjectResult") == 0;
	if (!copy && expected && (conditions & CONDITION_MATCH))
		conditions_match(call, conditions, expected->version);
	if (!copy && !expected && (conditions & CONDITION_FREE))
		s3_call_header(call, "if-none-match:*");

	TRY(s3_proceed(s3, change, 0, err));
	return s3_call_run(&s3->client, call, err);
}
