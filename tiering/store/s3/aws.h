/* aws: the names of AWS's own hosts. */
#pragma once

#include <stdbool.h>

struct aws_variant {
	bool fips, dual_stack;
};

/* The caller frees both. */
char *aws_s3_host(const char *region, struct aws_variant variant);
char *aws_sts_host(const char *region, struct aws_variant variant);
/* Whether it is S3 itself, and not somebody's server or load balancer that AWS merely hosts. */
bool aws_host_is_s3(const char *host);
