#include "settings.h"

#include "base/scope.h"
#include "profile.h"

#include <string.h>

#define LOWER_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"
#define NAME_LETTERS LOWER_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_"
/* Leaves room for the keys under STORE_PRIVATE. */
#define PREFIX_BYTES_MAX 768
#define METADATA_URL "http://169.254.169.254"
#define METADATA_URL_IPV6 "http://[fd00:ec2::254]"

#define FIRST(...) \
	settings_first((const char *[]){__VA_ARGS__}, G_N_ELEMENTS(((const char *[]){__VA_ARGS__})))

static const char *settings_first(const char *const *choices, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (choices[i] && *choices[i])
			return choices[i];
	return NULL;
}

static bool settings_made_of(const char *text, const char *letters)
{
	return *text && !text[strspn(text, letters)];
}

const char *s3_env(const char *name)
{
	return FIRST(g_getenv(name));
}

bool s3_region_is_valid(const char *region)
{
	return strlen(region) < S3_REGION_BYTES && settings_made_of(region, NAME_LETTERS);
}

static bool settings_flag(GHashTable *profile, const char *variable, const char *key)
{
	return g_ascii_strcasecmp(FIRST(s3_env(variable), g_hash_table_lookup(profile, key), "false"),
				  "true") == 0;
}

/* Absolute, because the daemon leaves its working directory. */
static char *settings_path(const char *path)
{
	if (g_str_has_prefix(path, "~/"))
		return g_build_filename(g_get_home_dir(), path + 2, NULL);
	return g_canonicalize_filename(path, NULL);
}

static int settings_split_address(struct s3_settings *settings, struct error *err)
{
	const char *address = settings->cold->path, *bucket = address + strlen("s3://");
	const char *slash = strchrnul(bucket, '/'), *prefix = *slash ? slash + 1 : "";
	settings->bucket = g_strndup(bucket, slash - bucket);
	settings->prefix = g_strconcat(prefix, !*prefix || g_str_has_suffix(prefix, "/") ? "" : "/", NULL);
	if (!settings_made_of(settings->bucket, NAME_LETTERS ".:") || !g_ascii_isalnum(*bucket))
		return error_set(err, -EINVAL,
				 "the cold tier names no valid bucket; write s3://BUCKET/PREFIX");
	if (strlen(prefix) > PREFIX_BYTES_MAX || !g_utf8_validate(prefix, -1, NULL))
		return error_set(err, -EINVAL, "%s: the prefix must be UTF-8 of at most %d bytes", address,
				 PREFIX_BYTES_MAX);
	return 0;
}

/* The endpoint that is named for one service, or else the one for all. */
static const char *settings_endpoint(GHashTable *profile, const char *variable, const char *nested,
				     bool *ret_named)
{
	if (settings_flag(profile, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls"))
		return NULL;
	const char *url =
		FIRST(s3_env(variable), s3_env("AWS_ENDPOINT_URL"), g_hash_table_lookup(profile, nested),
		      g_hash_table_lookup(profile, "endpoint_url"));
	if (ret_named)
		*ret_named = url && g_strcmp0(url, FIRST(s3_env(variable),
							 g_hash_table_lookup(profile, nested))) == 0;
	return url;
}

/* A site with its own server has its own STS there, and must not find us calling AWS. */
static void settings_choose_sts(struct s3_settings *settings, GHashTable *profile, const char *s3_url)
{
	bool named = false;
	const char *url =
		FIRST(settings_endpoint(profile, "AWS_ENDPOINT_URL_STS", "sts.endpoint_url", &named), s3_url);
	AUTO(http_url_clear) struct http_url parsed = {0};
	if (url && (named || !http_url_parse(url, &parsed) || !aws_host_is_s3(parsed.host))) {
		settings->sts_url = g_strdup(url);
		settings->sts_guessed = !named;
		return;
	}
	g_autofree char *host = aws_sts_host(settings->region, settings->variant);
	settings->sts_url = g_strconcat("https://", host, NULL);
}

static void settings_choose_metadata(struct s3_settings *settings, GHashTable *profile)
{
	uint32_t use = settings->cold->instance_metadata;
	if (use == METADATA_OFF || (use == METADATA_AUTO && !settings->aws) ||
	    g_ascii_strcasecmp(FIRST(s3_env("AWS_EC2_METADATA_DISABLED"), "false"), "true") == 0)
		return;
	const char *mode = FIRST(s3_env("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"),
				 g_hash_table_lookup(profile, "ec2_metadata_service_endpoint_mode"), "IPv4");
	settings->metadata_url =
		g_strdup(FIRST(s3_env("AWS_EC2_METADATA_SERVICE_ENDPOINT"),
			       g_hash_table_lookup(profile, "ec2_metadata_service_endpoint"),
			       g_ascii_strcasecmp(mode, "IPv6") == 0 ? METADATA_URL_IPV6 : METADATA_URL));
}

static int settings_choose_endpoint(struct s3_settings *settings, GHashTable *profile, struct error *err)
{
	const struct config_cold *cold = settings->cold;
	const char *url = FIRST(cold->endpoint,
				settings_endpoint(profile, "AWS_ENDPOINT_URL_S3", "s3.endpoint_url", NULL));
	if (url && !http_url_parse(url, &settings->endpoint))
		return error_set(
			err, -EINVAL,
			"the S3 endpoint must look like https://HOST[:PORT], with no user or password");
	settings->aws = !url || aws_host_is_s3(settings->endpoint.host);
	if (settings->aws && g_str_has_suffix(settings->bucket, "--x-s3"))
		return error_set(err, -EINVAL,
				 "%s is an S3 Express directory bucket, which lists keys in no order; use a "
				 "general purpose bucket",
				 settings->bucket);
	settings->variant = (struct aws_variant){
		.fips = settings_flag(profile, "AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint"),
		.dual_stack =
			settings_flag(profile, "AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint") ||
			settings_flag(profile, "AWS_USE_DUALSTACK_ENDPOINT", "s3.use_dualstack_endpoint"),
	};
	settings_choose_sts(settings, profile, url);
	settings_choose_metadata(settings, profile);

	const char *style =
		FIRST(cold->addressing, g_hash_table_lookup(profile, "s3.addressing_style"), "auto");
	/* A dot in the bucket would not match AWS's certificate. */
	if (g_ascii_strcasecmp(style, "auto") == 0)
		settings->virtual_host = !url && settings_made_of(settings->bucket, LOWER_AND_DIGITS "-");
	else
		settings->virtual_host = g_ascii_strcasecmp(style, "virtual") == 0;
	const char *host = settings->endpoint.host;
	if (settings->virtual_host && host && (*host == '[' || g_hostname_is_ip_address(host)))
		return error_set(err, -EINVAL,
				 "virtual addressing needs a host name, not %s; set addressing = path", host);
	return 0;
}

int s3_settings_load(const struct config_cold *cold, struct s3_settings *ret, struct error *err)
{
	*ret = (struct s3_settings){
		.cold = cold,
		.profile = g_strdup(FIRST(cold->profile, s3_env("AWS_PROFILE"), s3_env("AWS_DEFAULT_PROFILE"),
					  "default")),
		.config_path = settings_path(FIRST(s3_env("AWS_CONFIG_FILE"), "~/.aws/config")),
		.credentials_path =
			settings_path(FIRST(s3_env("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials")),
	};
	TRY(settings_split_address(ret, err));
	g_autoptr(GHashTable) profile = NULL;
	TRY(s3_profile_load(ret, ret->profile, &profile, err));

	const char *region = FIRST(cold->region, s3_env("AWS_REGION"), s3_env("AWS_DEFAULT_REGION"),
				   g_hash_table_lookup(profile, "region"));
	ret->region = g_strdup(FIRST(region, "us-east-1"));
	ret->region_guessed = !region;
	if (!s3_region_is_valid(ret->region))
		return error_set(err, -EINVAL, "'%s' is not a region; write one like us-east-1", ret->region);

	const char *ca =
		FIRST(cold->ca_file, s3_env("AWS_CA_BUNDLE"), g_hash_table_lookup(profile, "ca_bundle"));
	ret->ca_path = ca ? settings_path(ca) : NULL;
	if (ca && access(ret->ca_path, R_OK) < 0)
		return error_sys(err, -errno, "cannot read the CA file %s", ret->ca_path);
	return settings_choose_endpoint(ret, profile, err);
}

void s3_settings_clear(struct s3_settings *settings)
{
	g_free(settings->bucket);
	g_free(settings->prefix);
	http_url_clear(&settings->endpoint);
	g_free(settings->region);
	g_free(settings->ca_path);
	g_free(settings->sts_url);
	g_free(settings->metadata_url);
	g_free(settings->profile);
	g_free(settings->config_path);
	g_free(settings->credentials_path);
}

void s3_settings_locate(const struct s3_settings *settings, const char *region, char **ret_authority,
			char **ret_path)
{
	g_autofree char *aws = aws_s3_host(region, settings->variant);
	const char *authority = FIRST(settings->endpoint.authority, aws);
	const char *base = settings->endpoint.path ? settings->endpoint.path : "";
	if (settings->virtual_host) {
		*ret_authority = g_strjoin(".", settings->bucket, authority, NULL);
		*ret_path = g_strdup(base);
	} else {
		g_autofree char *bucket = g_uri_escape_string(settings->bucket, NULL, FALSE);
		*ret_authority = g_strdup(authority);
		*ret_path = g_strjoin("/", base, bucket, NULL);
	}
}
