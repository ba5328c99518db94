#include "sources.h"

#include "base/scope.h"
#include "base/text.h"
#include "instance.h"
#include "process.h"
#include "profile.h"
#include "role.h"

#include <string.h>

#define ECS_HOST "169.254.170.2"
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
	return sources->settings->metadata_url ? s3_keys_from_instance(sources, ret, err) : UNSET;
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

/* Going on to a later source would act as somebody else. */
static int sources_refuse_interactive(const char *name, struct error *err)
{
	return error_set(err, -EACCES,
			 "the AWS profile '%s' uses SSO, MFA or 'aws login'; use another profile that has "
			 "credential_process = aws configure export-credentials --profile %s",
			 name, name);
}

/* The keys that a profile has without assuming a role. */
static int sources_profile_own(const struct s3_sources *sources, const char *name, GHashTable *profile,
			       struct s3_keys *ret, struct error *err)
{
	if (VALUE("sso_account_id") && !VALUE("credential_process"))
		return sources_refuse_interactive(name, err);
	if (VALUE("aws_access_key_id"))
		return s3_source_checked(s3_keys_set(ret, VALUE("aws_access_key_id"),
						     VALUE("aws_secret_access_key"),
						     VALUE("aws_session_token"), NULL),
					 sources->settings->credentials_path, err);
	if (VALUE("credential_process"))
		return s3_keys_from_process(VALUE("credential_process"), sources->stopping, ret, err);
	if (VALUE("login_session"))
		return sources_refuse_interactive(name, err);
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
	if (VALUE("role_arn") && VALUE("mfa_serial"))
		return sources_refuse_interactive(name, err);
	struct s3_role role = {VALUE("role_arn"), VALUE("role_session_name"), VALUE("external_id"),
			       VALUE("duration_seconds"), VALUE("web_identity_token_file")};
	/* The environment's web identity ranks below a role that is assumed with other keys. */
	if (!depth && !sources->settings->cold->profile && (!role.arn || role.token_path)) {
		role.token_path = s3_env("AWS_WEB_IDENTITY_TOKEN_FILE") ?: role.token_path;
		if (role.token_path) {
			role.arn = s3_env("AWS_ROLE_ARN") ?: role.arn;
			role.session = s3_env("AWS_ROLE_SESSION_NAME") ?: role.session;
		}
	}
	if (role.token_path)
		return s3_keys_from_role(sources, &role, ret, err);
	if (!role.arn || (depth && (VALUE("aws_access_key_id") || VALUE("config.aws_access_key_id"))))
		return sources_profile_own(sources, name, profile, ret, err);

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
			"or credential_source (away from AWS, Ec2InstanceMetadata needs instance_metadata = "
			"true in [cold])",
			name);
	role.keys = &keys;
	return r < 0 ? r : s3_keys_from_role(sources, &role, ret, err);
}

int s3_keys_fetch(const struct s3_sources *sources, struct s3_keys *ret, struct error *err)
{
	/* A profile in our config is like the CLI's --profile, which overrides the environment. */
	const struct s3_settings *settings = sources->settings;
	int r = settings->cold->profile ? UNSET : sources_environment(ret, err);
	if (r == UNSET)
		r = sources_profile(sources, settings->profile, 0, ret, err);
	if (r == UNSET)
		r = sources_container(sources, ret, err);
	if (r != UNSET)
		return r;

	struct error cause;
	r = sources_instance(sources, ret, &cause);
	if (r == 0)
		return 0;
	if (r == UNSET)
		error_set(&cause, 0, "%s",
			  !settings->aws && settings->cold->instance_metadata == METADATA_AUTO
				  ? "for this server, instance metadata needs instance_metadata = true"
				  : "instance metadata is disabled");
	return error_set(
		err, r == UNSET ? -EACCES : r,
		"found no AWS credentials in AWS_* variables or %s; give --profile, keep the variables "
		"with sudo --preserve-env=NAME,NAME, or set anonymous = true for a public bucket (%s)",
		settings->credentials_path, cause.text);
}
