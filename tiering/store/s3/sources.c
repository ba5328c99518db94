#include "sources.h"

#include "base/scope.h"
#include "base/text.h"
#include "process.h"
#include "profile.h"
#include "role.h"

#include <string.h>

#define ECS_HOST "169.254.170.2"
#define INSTANCE_METADATA_URL "http://169.254.169.254"
#define ROLE_CHAIN_MAX 8
/* What a source returns if nothing points to it. */
#define UNSET 1

bool s3_container_url_is_safe(const char *text)
{
	static const char *const agents[] = {"localhost",      "[::1]",          ECS_HOST,
					     "169.254.170.23", "[fd00:ec2::23]", NULL};
	AUTO(http_url_clear) struct http_url url = {0};
	return http_url_parse(text, &url) &&
	       (g_str_equal(url.scheme, "https") || g_strv_contains(agents, url.host) ||
		(g_str_has_prefix(url.host, "127.") && g_hostname_is_ip_address(url.host)));
}

static int sources_container(const struct s3_sources *sources, struct s3_keys *ret, struct error *err)
{
	const char *source = "the container endpoint";
	const char *relative = s3_env("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
	g_autofree char *url = relative ? g_strconcat("http://" ECS_HOST, relative, NULL)
					: g_strdup(s3_env("AWS_CONTAINER_CREDENTIALS_FULL_URI"));
	if (!url)
		return UNSET;
	if (!s3_container_url_is_safe(url))
		return error_set(err, -EACCES, "%s must use https, loopback, or the ECS or EKS address",
				 source);

	const char *token_path = s3_env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
	g_autofree char *token = token_path ? NULL : g_strdup(s3_env("AWS_CONTAINER_AUTHORIZATION_TOKEN"));
	if (token_path)
		TRY(text_read_file(token_path, &token, err));
	g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
	if (token && !http_is_plain(g_strstrip(token)))
		return error_set(err, -EACCES, "the token for %s must be one line of ASCII", source);
	if (token)
		http_add_header(headers, "authorization:%s", token);

	struct http_request request = {.method = "GET", .url = url, .headers = headers, .direct = true};
	AUTO(http_reply_clear) struct http_reply reply = {0};
	TRY(s3_source_ask(sources, source, &request, &reply, err));
	return s3_source_checked(s3_keys_from_json(reply.body, false, ret), source, err);
}

static int sources_instance(const struct s3_sources *sources, struct s3_keys *ret, struct error *err)
{
	const char *source = "instance metadata", *endpoint = s3_env("AWS_EC2_METADATA_SERVICE_ENDPOINT");
	const char *disabled = s3_env("AWS_EC2_METADATA_DISABLED");
	if (!sources->settings->cold->instance_metadata)
		return UNSET;
	if (disabled && g_ascii_strcasecmp(disabled, "true") == 0)
		return error_set(err, -EACCES,
				 "instance_metadata is on, but so is AWS_EC2_METADATA_DISABLED");
	if (!endpoint)
		endpoint = INSTANCE_METADATA_URL;

	g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *token_url = g_build_path("/", endpoint, "latest/api/token", NULL);
	struct http_request request = {.method = "PUT", .url = token_url, .headers = headers, .direct = true};
	AUTO(http_reply_clear) struct http_reply reply = {0};
	http_add_header(headers, "x-aws-ec2-metadata-token-ttl-seconds:60");
	TRY(s3_source_ask(sources, source, &request, &reply, err));
	TRY(s3_source_checked(http_is_plain(g_strstrip(reply.body->str)), source, err));

	g_autofree char *roles_url =
		g_build_path("/", endpoint, "latest/meta-data/iam/security-credentials/", NULL);
	g_ptr_array_set_size(headers, 0);
	http_add_header(headers, "x-aws-ec2-metadata-token:%s", reply.body->str);
	request.method = "GET";
	request.url = roles_url;
	TRY(s3_source_ask(sources, source, &request, &reply, err));

	g_autofree char *role = g_uri_escape_string(g_strstrip(reply.body->str), "+=,@", FALSE);
	g_autofree char *keys_url = g_strconcat(roles_url, role, NULL);
	request.url = keys_url;
	TRY(s3_source_ask(sources, source, &request, &reply, err));
	return s3_source_checked(s3_keys_from_json(reply.body, false, ret), source, err);
}

static int sources_environment(struct s3_keys *ret, struct error *err)
{
	const char *id = s3_env("AWS_ACCESS_KEY_ID"), *secret = s3_env("AWS_SECRET_ACCESS_KEY");
	if (!id)
		return UNSET;
	return s3_source_checked(s3_keys_set(ret, id, secret, s3_env("AWS_SESSION_TOKEN"), NULL),
				 "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", err);
}

#define VALUE(name) ((const char *)g_hash_table_lookup(profile, name))

/* The keys that a profile has without assuming a role. */
static int sources_profile_own(const struct s3_sources *sources, GHashTable *profile, struct s3_keys *ret,
			       struct error *err)
{
	if (VALUE("aws_access_key_id"))
		return s3_source_checked(s3_keys_set(ret, VALUE("aws_access_key_id"),
						     VALUE("aws_secret_access_key"),
						     VALUE("aws_session_token"), NULL),
					 sources->settings->credentials_path, err);
	if (VALUE("credential_process"))
		return s3_keys_from_process(VALUE("credential_process"), sources->stopping, ret, err);
	if (VALUE("config.aws_access_key_id"))
		return s3_source_checked(s3_keys_set(ret, VALUE("config.aws_access_key_id"),
						     VALUE("config.aws_secret_access_key"),
						     VALUE("config.aws_session_token"), NULL),
					 sources->settings->config_path, err);
	return UNSET;
}

static int sources_named(const struct s3_sources *sources, const char *name, struct s3_keys *ret,
			 struct error *err)
{
	if (g_ascii_strcasecmp(name, "Environment") == 0)
		return sources_environment(ret, err);
	if (g_ascii_strcasecmp(name, "EcsContainer") == 0)
		return sources_container(sources, ret, err);
	return g_ascii_strcasecmp(name, "Ec2InstanceMetadata") == 0 ? sources_instance(sources, ret, err)
								    : UNSET;
}

/* `depth` counts the profiles whose source_profile led here. */
static int sources_profile(const struct s3_sources *sources, const char *name, unsigned depth,
			   struct s3_keys *ret, struct error *err)
{
	g_autoptr(GHashTable) profile = NULL;
	TRY(s3_profile_load(sources->settings, name, &profile, err));
	/* Going on to a later source would act as somebody else. */
	if ((VALUE("sso_account_id") && !VALUE("credential_process")) ||
	    (VALUE("role_arn") && VALUE("mfa_serial")))
		return error_set(err, -EACCES,
				 "the AWS profile '%s' uses SSO or MFA; use another profile that has "
				 "credential_process = aws configure export-credentials --profile %s",
				 name, name);
	struct s3_role role = {VALUE("role_arn"), VALUE("role_session_name"), VALUE("external_id"),
			       VALUE("duration_seconds"), VALUE("web_identity_token_file")};
	if (role.token_path)
		return s3_keys_from_role(sources, &role, ret, err);
	if (!role.arn || (depth && (VALUE("aws_access_key_id") || VALUE("config.aws_access_key_id"))))
		return sources_profile_own(sources, profile, ret, err);

	AUTO(s3_keys_clear) struct s3_keys keys = {0};
	int r = UNSET;
	if (VALUE("credential_source"))
		r = sources_named(sources, VALUE("credential_source"), &keys, err);
	else if (VALUE("source_profile") && depth < ROLE_CHAIN_MAX)
		r = sources_profile(sources, VALUE("source_profile"), depth + 1, &keys, err);
	if (r == UNSET)
		return error_set(
			err, -EACCES,
			"the AWS profile '%s' has no keys to assume its role with; check its source_profile "
			"or credential_source (Ec2InstanceMetadata needs instance_metadata = true in [cold])",
			name);
	role.keys = &keys;
	return r < 0 ? r : s3_keys_from_role(sources, &role, ret, err);
}

int s3_keys_fetch(const struct s3_sources *sources, struct s3_keys *ret, struct error *err)
{
	/* A profile in our config is like the CLI's --profile, which overrides the environment. */
	bool chosen = sources->settings->cold->profile;
	struct s3_role web = {s3_env("AWS_ROLE_ARN"), s3_env("AWS_ROLE_SESSION_NAME"),
			      .token_path = s3_env("AWS_WEB_IDENTITY_TOKEN_FILE")};
	int r = chosen ? UNSET : sources_environment(ret, err);
	if (r == UNSET && !chosen && web.token_path)
		r = s3_keys_from_role(sources, &web, ret, err);
	if (r == UNSET)
		r = sources_profile(sources, sources->settings->profile, 0, ret, err);
	if (r == UNSET)
		r = sources_container(sources, ret, err);
	if (r == UNSET)
		r = sources_instance(sources, ret, err);
	if (r != UNSET)
		return r;
	return error_set(
		err, -EACCES,
		"found no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or in [cold] "
		"set profile, instance_metadata = true (on EC2) or anonymous = true (for a public bucket)");
}
