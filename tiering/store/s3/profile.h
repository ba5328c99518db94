/* profile: the AWS CLI's config and credentials files. */
#pragma once

#include "settings.h"

/* Adds one section of an AWS config or credentials file to `values`. A nested setting is named like
 * s3.addressing_style. Returns whether the section exists, or -EINVAL. No message quotes the text. */
int s3_profile_parse(const char *text, const char *section, GHashTable *values, struct error *err);
/* A profile as the two files have it now, with its `services` section. */
int s3_profile_load(const struct s3_settings *settings, const char *name, GHashTable **ret,
		    struct error *err);
