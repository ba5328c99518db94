/* A condition is sent unless the server is known to lack it. Unless it is known to hold, a HEAD just before
 * the change stands in for it as well. */
#include "conditions.h"

#include "object.h"
#include "probe.h"

struct publishing {
	struct s3 *s3;
	const struct store_change *change;
	const GString *key;
	bool proven; /* The condition holds. */
};

static void conditions_add(const struct s3 *s3, struct s3_call *call, const char *version)
{
	const char *quote = s3_features_lack(&s3->features, FEATURE_QUOTED_ETAG) ? "" : "\"";
	if (version)
		s3_call_header(call, "if-match:%s%s%s", quote, version, quote);
	else
		s3_call_header(call, "if-none-match:*");
}

bool s3_conditions_add(struct s3 *s3, struct s3_call *call, enum s3_feature feature, const char *version)
{
	s3_probe(s3);
	bool supported = s3_features_have(&s3->features, feature);
	if (supported)
		conditions_add(s3, call, version);
	return supported;
}

int s3_proceed(struct s3 *s3, const struct store_change *change, uint64_t sent_bytes, struct error *err)
{
	if (s3->store.stopping || (change->proceed && !change->proceed(change->arg, sent_bytes)))
		return error_set(err, -ECANCELED, "the change to %s was called off", change->key);
	return 0;
}

/* Only its success without the condition shows that the condition was what the server refused. */
static int conditions_run_without(struct s3 *s3, struct s3_call *call, enum s3_feature feature,
				  struct error *err)
{
	g_ptr_array_remove_index(call->headers, call->headers->len - 1);
	TRY(s3_call_run(&s3->client, call, err));
	s3_features_learn(&s3->features, feature, false);
	return 0;
}

int s3_conditions_try(struct s3 *s3, struct s3_call *call, enum s3_feature feature, struct error *err)
{
	int r = s3_call_run(&s3->client, call, err);
	if (r == 0)
		s3_features_learn(&s3->features, feature, true);
	return s3_call_is_unsupported(call, r) ? conditions_run_without(s3, call, feature, err) : r;
}

static int conditions_prepare(void *arg, struct error *err)
{
	const struct publishing *publishing = arg;
	if (!publishing->proven)
		TRY(s3_expect(publishing->s3, publishing->key, publishing->change->expected, NULL, NULL,
			      err));
	return s3_proceed(publishing->s3, publishing->change, 0, err);
}

static int conditions_publish(struct publishing *publishing, struct s3_call *call, struct error *err)
{
	struct s3 *s3 = publishing->s3;
	const struct s3_features *features = &s3->features;
	const struct object *expected = publishing->change->expected;
	enum s3_feature on_put = expected ? FEATURE_PUT_IF_MATCH : FEATURE_PUT_IF_FREE;
	bool copy = g_strcmp0(call->root, "CopyObjectResult") == 0, completion = call->root && !copy;
	enum s3_feature here = copy         ? FEATURE_COPY_CONDITIONS
			       : completion ? FEATURE_COMPLETION_CONDITIONS
					    : on_put;
	/* On a copy, some servers apply a condition to the source. */
	if (s3_features_lack(features, on_put) || s3_features_lack(features, here) ||
	    (copy && !s3_features_have(features, here)))
		return s3_call_run(&s3->client, call, err);

	publishing->proven =
		!call->root && s3_features_have(features, expected ? FEATURE_PUT_IF_PRESENT : on_put);
	conditions_add(s3, call, expected ? expected->version : NULL);
	int r = s3_call_run(&s3->client, call, err);
	if (r == 0 && completion)
		s3_features_learn(&s3->features, here, true);
	/* Where no probe has tried it, If-Match may refuse even the right version, as Ceph's does for quotes.
	 */
	bool untried = expected && (copy || !s3_features_have(features, on_put));
	if (!s3_call_is_unsupported(call, r) && !(untried && r == -ESTALE && call->reply.status == 412))
		return r;
	publishing->proven = false;
	return conditions_run_without(s3, call, here, err);
}

int s3_publish(struct s3 *s3, const struct store_change *change, struct s3_call *call, struct error *err)
{
	s3_probe(s3);
	struct publishing publishing = {s3, change, call->key};
	call->prepare = conditions_prepare;
	call->prepare_arg = &publishing;
	int r = conditions_publish(&publishing, call, err);
	call->prepare = NULL;
	call->prepare_arg = NULL;
	return r;
}
