#include "instance.h"

#include "base/clock.h"
#include "base/scope.h"

#define SOURCE "instance metadata"
#define ROLES_PATH "meta-data/iam/security-credentials/"
/* Away from EC2 nothing answers, and a mount with no credentials should soon say so. */
#define STALL_NS NS_PER_S
#define EXTENSION_NS (NS_PER_S * 10 * 60)

static int instance_ask(const struct s3_sources *sources, const char *method, const char *path,
			GPtrArray *headers, struct http_reply *reply, struct error *err)
{
	g_autofree char *url = g_build_path("/", sources->settings->metadata_url, "latest", path, NULL);
	struct http_request request = {
		.method = method, .url = url, .headers = headers, .stall_ns = STALL_NS, .direct = true};
	return s3_source_ask(sources, SOURCE, &request, reply, err);
}

int s3_keys_from_instance(const struct s3_sources *sources, struct s3_keys *ret, struct error *err)
{
	g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
	AUTO(http_reply_clear) struct http_reply reply = {0};
	http_add_header(headers, "x-aws-ec2-metadata-token-ttl-seconds:60");
	TRY(instance_ask(sources, "PUT", "api/token", headers, &reply, err));
	TRY(s3_source_checked(http_is_plain(g_strstrip(reply.body->str)), SOURCE, err));

	g_ptr_array_set_size(headers, 0);
	http_add_header(headers, "x-aws-ec2-metadata-token:%s", reply.body->str);
	TRY(instance_ask(sources, "GET", ROLES_PATH, headers, &reply, err));
	g_autofree char *role = g_uri_escape_string(g_strstrip(reply.body->str), "+=,@", FALSE);
	g_autofree char *keys_path = g_strconcat(ROLES_PATH, role, NULL);
	TRY(instance_ask(sources, "GET", keys_path, headers, &reply, err));
	TRY(s3_source_checked(s3_keys_from_json(reply.body, false, ret), SOURCE, err));

	/* While AWS cannot renew an instance's keys, it goes on accepting the old ones. */
	if (ret->expires_ns && ret->expires_ns <= clock_wall_ns())
		ret->expires_ns = clock_wall_ns() + EXTENSION_NS;
	if (sources->settings->region_guessed &&
	    instance_ask(sources, "GET", "meta-data/placement/region", headers, &reply, NULL) == 0 &&
	    s3_region_is_valid(g_strstrip(reply.body->str)))
		g_strlcpy(ret->region, reply.body->str, sizeof(ret->region));
	return 0;
}
