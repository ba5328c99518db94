/* settings: where the bucket is, from the [cold] section, the AWS_* variables and ~/.aws, in that order.
 *
 * Read once, when the store opens, and constant from then on. Nothing here uses the network.
 */
#pragma once

#include "aws.h"
#include "base/config.h"
#include "http.h"

#define S3_KEY_BYTES_MAX 1024
#define S3_REGION_BYTES 64

struct s3_settings {
	const struct config_cold *cold;
	char *bucket;
	char *prefix;             /* "", or ends in a slash. */
	struct http_url endpoint; /* Empty for AWS, whose host depends on the region. */
	bool aws;                 /* The endpoint, given or not, is AWS's own. */
	struct aws_variant variant;
	bool virtual_host;
	char *region;
	bool region_guessed; /* Nothing named one. */
	char *ca_path;
	char *sts_url;
	bool sts_guessed;   /* It is only the S3 server, which may not see an identity token. */
	char *metadata_url; /* NULL if instance metadata may not be asked. */
	char *profile;
	char *config_path, *credentials_path;
};

int s3_settings_load(const struct config_cold *cold, struct s3_settings *ret, struct error *err);
void s3_settings_clear(struct s3_settings *settings);

/* The bucket's host and path when it is in `region`. The caller frees both. */
void s3_settings_locate(const struct s3_settings *settings, const char *region, char **ret_authority,
			char **ret_path);
bool s3_region_is_valid(const char *region);
/* NULL if the variable is unset or empty. */
const char *s3_env(const char *name);
