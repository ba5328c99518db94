#include "aws.h"

#include <glib.h>

/* The last takes every other region. */
static const struct partition {
	const char *region_prefix, *domain;
	const char *dual_stack_domain; /* For services other than S3. */
} partitions[] = {
	{"cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"},
	{"eusc-", "amazonaws.eu"},
	{"us-iso-", "c2s.ic.gov"},
	{"us-isob-", "sc2s.sgov.gov"},
	{"us-isof-", "csp.hci.ic.gov"},
	{"eu-isoe-", "cloud.adc-e.uk"},
	{"", "amazonaws.com", "api.aws"},
};

static const struct partition *aws_partition(const char *region)
{
	const struct partition *partition = partitions;
	while (!g_str_has_prefix(region, partition->region_prefix))
		partition++;
	return partition;
}

char *aws_s3_host(const char *region, struct aws_variant variant)
{
	return g_strdup_printf("s3%s%s.%s.%s", variant.fips ? "-fips" : "",
			       variant.dual_stack ? ".dualstack" : "", region, aws_partition(region)->domain);
}

char *aws_sts_host(const char *region, struct aws_variant variant)
{
	const struct partition *partition = aws_partition(region);
	bool dual_stack = variant.dual_stack && partition->dual_stack_domain;
	/* GovCloud's ordinary endpoint is its FIPS one. */
	bool fips = variant.fips && (dual_stack || !g_str_has_prefix(region, "us-gov-"));
	return g_strdup_printf("sts%s.%s.%s", fips ? "-fips" : "", region,
			       dual_stack ? partition->dual_stack_domain : partition->domain);
}

bool aws_host_is_s3(const char *host)
{
	for (size_t i = 0; i < G_N_ELEMENTS(partitions); i++) {
		g_autofree char *pattern = g_strdup_printf("(^|[.])s3(-[a-z0-9-]+)?([.]dualstack)?([.][a-z-]+"
							   "-[0-9]+)?([.]vpce)?[.]\\Q%s\\E[.]?$",
							   partitions[i].domain);
		if (g_regex_match_simple(pattern, host, G_REGEX_CASELESS | G_REGEX_RAW, 0))
			return true;
	}
	return false;
}
