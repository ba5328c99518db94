#include "probe.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "object.h"
#include "page.h"
#include "sigv4.h"

#include <string.h>

#define NO_VERSION "\"00000000000000000000000000000000\""
#define IF_FREE "if-none-match:*"
#define REST_NS_MIN NS_PER_S
#define REST_NS_MAX (NS_PER_S * 5 * 60)

/* Some servers take one write a second to a key, so a key is written at most twice. */
struct probe {
	struct s3 *s3;
	GString *key, *copy_key, *absent_key;
	char version[VERSION_BYTES]; /* Of `key`, once it is there. */
	int failure;                 /* Once set, nothing more is sent or learnt. */
	struct error cause;
};

/* Returns 0, -ESTALE if a condition failed, -EOPNOTSUPP, or else the probe's failure. */
static int probe_send(struct probe *probe, struct s3_call *call, const char *condition)
{
	if (probe->failure)
		return probe->failure;
	if (condition)
		s3_call_header(call, "%s", condition);
	call->brief = true;
	int r = s3_call_run(&probe->s3->client, call, &probe->cause);
	if (s3_call_is_unsupported(call, r) || call->reply.status == 304)
		return -EOPNOTSUPP;
	if (r != -ESTALE && r != -ENOENT)
		return probe->failure = r;
	if (call->repeated)
		return probe->failure = error_set(&probe->cause, -EHOSTUNREACH, "a reply was lost");
	return -ESTALE;
}

static bool probe_learn(struct probe *probe, enum s3_feature feature, bool supported)
{
	if (!probe->failure)
		s3_features_learn(&probe->s3->features, feature, supported);
	return supported && !probe->failure;
}

static int probe_put(struct probe *probe, const GString *key, const char *condition)
{
	AUTO_CALL struct s3_call call = {.method = "PUT", .key = key};
	s3_call_body(&call, "probe", strlen("probe"));
	TRY(probe_send(probe, &call, condition));
	if (key == probe->key && !s3_version_from_etag(http_header(&call.reply, "etag"), probe->version))
		probe->failure = error_set(&probe->cause, -EIO, "the server gave no usable ETag");
	return probe->failure;
}

static int probe_delete(struct probe *probe, const GString *key, const char *condition)
{
	AUTO_CALL struct s3_call call = {.method = "DELETE", .key = key};
	return probe_send(probe, &call, condition);
}

static int probe_copy(struct probe *probe, const GString *key, const char *condition, bool wrong_source)
{
	AUTO_CALL struct s3_call call = {.method = "PUT", .key = key, .root = "CopyObjectResult"};
	g_autofree char *source = sigv4_encode(probe->key->str, probe->key->len, true);
	s3_call_header(&call, "x-amz-copy-source:/%s/%s", probe->s3->client.settings.bucket, source);
	s3_call_header(&call, "x-amz-metadata-directive:REPLACE");
	if (wrong_source)
		s3_call_header(&call, "x-amz-copy-source-if-match:" NO_VERSION);
	return probe_send(probe, &call, condition);
}

/* It begins with a condition, as a bucket's policy may deny every write that has none. Returns whether the
 * key was left by an earlier probe. */
static bool probe_if_free(struct probe *probe)
{
	int r = probe_put(probe, probe->key, IF_FREE);
	bool left = r == -ESTALE;
	if (left) {
		struct object found = {0};
		probe->failure = s3_head(probe->s3, probe->key, &found, NULL, NULL, &probe->cause);
		g_strlcpy(probe->version, found.version, VERSION_BYTES);
	} else if (r == 0) {
		r = probe_put(probe, probe->key, IF_FREE);
	} else if (probe_put(probe, probe->key, NULL) == -EOPNOTSUPP) {
		probe->failure = -EIO;
	}
	probe_learn(probe, FEATURE_PUT_IF_FREE, r == -ESTALE);
	return left;
}

static void probe_if_match(struct probe *probe)
{
	int r = probe_put(probe, probe->key, "if-match:" NO_VERSION);
	if (r == -ESTALE) {
		g_autofree char *quoted = g_strdup_printf("if-match:\"%s\"", probe->version);
		g_autofree char *bare = g_strdup_printf("if-match:%s", probe->version);
		int quoted_r = probe_put(probe, probe->key, quoted);
		r = quoted_r == -ESTALE ? probe_put(probe, probe->key, bare) : quoted_r;
		if (r == 0)
			probe_learn(probe, FEATURE_QUOTED_ETAG, quoted_r == 0);
	} else {
		r = -EOPNOTSUPP;
	}
	if (probe_learn(probe, FEATURE_PUT_IF_MATCH, r == 0))
		r = probe_put(probe, probe->absent_key, "if-match:" NO_VERSION);
	probe_learn(probe, FEATURE_PUT_IF_PRESENT, r == -ESTALE);
	if (r == 0)
		probe_delete(probe, probe->absent_key, NULL);
}

/* A server that applied the condition to the source would refuse the first copy too. */
static void probe_copies(struct probe *probe)
{
	bool made = probe_copy(probe, probe->copy_key, IF_FREE, false) == 0;
	bool conditional = made && probe_copy(probe, probe->copy_key, IF_FREE, false) == -ESTALE;
	probe_learn(probe, FEATURE_COPY_CONDITIONS, conditional);
	int r = probe_copy(probe, probe->absent_key, conditional ? IF_FREE : NULL, true);
	probe_learn(probe, FEATURE_COPY_SOURCE_IF_MATCH, r == -ESTALE);
	if (r == 0)
		probe_delete(probe, probe->absent_key, NULL);
}

static void probe_deletes(struct probe *probe)
{
	const char *quote = s3_features_lack(&probe->s3->features, FEATURE_QUOTED_ETAG) ? "" : "\"";
	g_autofree char *right = g_strdup_printf("if-match:%s%s%s", quote, probe->version, quote);
	probe_delete(probe, probe->copy_key, NULL);
	int r = probe_delete(probe, probe->key, "if-match:" NO_VERSION);
	bool conditional = r == -ESTALE && (r = probe_delete(probe, probe->key, right)) == 0;
	probe_learn(probe, FEATURE_DELETE_IF_MATCH, conditional);
	if (r < 0)
		probe_delete(probe, probe->key, NULL);
}

static GString *probe_new_key(const struct s3 *s3, const char *suffix)
{
	GString *key = g_string_new(s3->client.settings.prefix);
	g_string_append_printf(key, STORE_PRIVATE "probe-%s%s", s3->node, suffix);
	return key;
}

/* One that fails leaves its keys for the next. */
static int probe_run(struct s3 *s3, struct error *err)
{
	g_autoptr(GString) key = probe_new_key(s3, ""), copy_key = probe_new_key(s3, "-copy"),
			   absent_key = probe_new_key(s3, "-absent");
	struct probe probe = {s3, key, copy_key, absent_key};
	if (probe_if_free(&probe)) {
		probe_delete(&probe, copy_key, NULL);
		probe_delete(&probe, absent_key, NULL);
	}
	probe_if_match(&probe);
	probe_copies(&probe);
	probe_deletes(&probe);
	return probe.failure ? error_set(err, probe.failure, "%s", probe.cause.text) : 0;
}

/* A role is often denied STORE_PRIVATE. What AWS supports is documented. */
static void probe_assume_aws(struct s3_features *features)
{
	static const enum s3_feature documented[] = {FEATURE_PUT_IF_FREE, FEATURE_PUT_IF_MATCH,
						     FEATURE_COPY_SOURCE_IF_MATCH, FEATURE_COPY_CONDITIONS};
	for (size_t i = 0; i < G_N_ELEMENTS(documented); i++)
		if (!s3_features_lack(features, documented[i]))
			s3_features_learn(features, documented[i], true);
}

void s3_probe(struct s3 *s3)
{
	LOCKED(&s3->probing);
	if (clock_steady_ns() < s3->probe_due_ns)
		return;
	struct error cause;
	int r = probe_run(s3, &cause);
	if (r == -EACCES && s3->client.settings.aws)
		probe_assume_aws(&s3->features);
	if (r == -EACCES && s3->probe_rest_ns < REST_NS_MAX)
		log_warning("cannot probe which conditions the server honours: %s", cause.text);
	s3->probe_rest_ns =
		r == -EACCES ? REST_NS_MAX : CLAMP(2 * s3->probe_rest_ns, REST_NS_MIN, REST_NS_MAX);
	s3->probe_due_ns = r == 0 ? INT64_MAX : clock_steady_ns() + s3->probe_rest_ns;

	LOCKED(&s3->lock);
	g_free(s3->probe_failure);
	s3->probe_failure = r < 0 ? text_escape(cause.text) : NULL;
}

void s3_probe_describe(struct s3 *s3, json_t *object)
{
	LOCKED(&s3->lock);
	json_object_set_new(object, "probe_error",
			    s3->probe_failure ? json_string(s3->probe_failure) : json_null());
}
