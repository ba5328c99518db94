#include "explain.h"

#include "base/clock.h"
#include "settings.h"

#include <stdlib.h>

#define SKEW_LIMIT_S (INT64_C(15) * 60)
#define ONE_OF(code, ...) ((code) && g_strv_contains((const char *const[]){__VA_ARGS__, NULL}, code))

const char *s3_named_region(const struct http_reply *reply, const struct xml *failure)
{
	const char *region = http_header(reply, "x-amz-bucket-region");
	if (!region)
		region = xml_text(failure, "Region");
	bool misdirected = reply->status / 100 == 3 || reply->status == 400;
	return misdirected && region && s3_region_is_valid(region) ? region : NULL;
}

bool s3_keys_were_refused(const struct xml *failure)
{
	return ONE_OF(xml_text(failure, "Code"), "InvalidAccessKeyId", "SignatureDoesNotMatch",
		      "ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired",
		      "InvalidSecurity", "Unauthorized", "ExpiredRequest");
}

bool s3_is_throttling(const struct http_reply *reply, const struct xml *failure)
{
	/* A HEAD has no body to say SlowDown, but a load balancer's 503 has no request id. */
	return reply->status == 429 ||
	       (reply->status == 503 && !failure && http_header(reply, "x-amz-request-id")) ||
	       ONE_OF(xml_text(failure, "Code"), "SlowDown", "SlowDownRead", "SlowDownWrite", "Throttling",
		      "ThrottlingException", "ThrottledException", "KMS.ThrottlingException",
		      "RequestThrottled", "RequestThrottledException", "TooManyRequests",
		      "TooManyRequestsException", "RequestLimitExceeded", "RequestRateLimitExceeded",
		      "BandwidthLimitExceeded", "LimitExceededException",
		      "ProvisionedThroughputExceededException");
}

static bool explain_is_passing(long status, const char *code)
{
	return ONE_OF(code, "RequestTimeout", "InternalError", "ServiceUnavailable", "BadDigest",
		      "IncompleteBody", "OperationAborted", "ConditionalRequestConflict",
		      "PriorRequestNotComplete") ||
	       (status >= 500 && status != 501) || status == 408;
}

/* Backblaze has no code for its cap, only a denial that says so. */
static bool explain_is_full(long status, const char *code, const char *message)
{
	return status == 507 || (message && strstr(message, "storage cap exceeded")) ||
	       ONE_OF(code, "QuotaExceeded", "StorageQuotaExceeded", "XMinioAdminBucketQuotaExceeded");
}

int s3_explain(const struct http_reply *reply, const struct xml *failure, struct error *err)
{
	const char *code = xml_text(failure, "Code"), *message = xml_text(failure, "Message");
	long status = reply->status;
	g_autofree char *said = g_strdup_printf("HTTP %ld%s%s%s%s", status, code ? " " : "", code ? code : "",
						message && *message ? ": " : "", message ? message : "");

	int64_t server_s = http_parse_date(http_header(reply, "date"));
	int64_t ahead_s = server_s < 0 ? 0 : clock_wall_ns() / NS_PER_S - server_s;
	if (status == 403 && llabs(ahead_s) >= SKEW_LIMIT_S)
		return error_set(err, -ENXIO,
				 "this machine's clock is %lld minutes %s the server's; set the time",
				 (llabs(ahead_s) + 30) / 60, ahead_s > 0 ? "ahead of" : "behind");
	if (ONE_OF(code, "RequestTimeTooSkewed"))
		return error_set(err, -ENXIO,
				 "this machine's clock is too far from the server's; set the time");
	if (ONE_OF(code, "InvalidObjectState"))
		return error_set(err, -ENODATA,
				 "the object is archived; restore it with 'aws s3api restore-object'");
	if (status == 400 && message && strstr(message, "stored using a form of Server Side Encryption"))
		return error_set(err, -ENODATA,
				 "the object is encrypted with its owner's key (SSE-C); copy it with "
				 "--sse-c-copy-source to remove that");
	if (ONE_OF(code, "PathStyleRequestNotAllowed", "SecondLevelDomainForbidden",
		   "PathStyleDomainForbidden"))
		return error_set(
			err, -ENXIO,
			"the server wants the bucket in its host name; set addressing = virtual in [cold]");
	if (ONE_OF(code, "NoSuchBucket", "InvalidBucketName"))
		return error_set(err, -ENXIO, "there is no such bucket; check its name and the endpoint");
	if (ONE_OF(code, "NoSuchKey", "NoSuchUpload"))
		return error_set(err, -ENOENT, "it does not exist");
	if (status == 412 || status == 416 || ONE_OF(code, "PreconditionFailed"))
		return error_set(err, -ESTALE, "it changed in the bucket; run 'tierfs refresh'");
	if (s3_is_throttling(reply, failure))
		return error_set(err, -EHOSTUNREACH, "the server is busy, and throttles requests (%s)", said);
	if (status == 413 || ONE_OF(code, "EntityTooLarge"))
		return error_set(err, -EFBIG, "it is larger than the server takes; split the file (%s)",
				 said);
	if (explain_is_full(status, code, message))
		return error_set(err, -ENOSPC, "the bucket is full; free some space (%s)", said);
	if (s3_keys_were_refused(failure))
		return error_set(err, -ENXIO,
				 "the server refused the credentials; check or renew them (HTTP %ld %s)",
				 status, code);
	if (ONE_OF(code, "AccessDenied", "Forbidden", "KMS.AccessDeniedException", "RetentionPolicyNotMet",
		   "ObjectUnderActiveHold", "ObjectLockedByBucketPolicy"))
		return error_set(err, -EACCES,
				 "access is denied; check the credentials and the bucket's policy (%s)",
				 said);
	/* It is about the account, or comes from a proxy, and says nothing of this key. */
	if (status == 401 || status == 403)
		return error_set(err, -ENXIO,
				 "access is denied; check the credentials, the account and any proxy (%s)",
				 said);
	if (status / 100 == 3 || ONE_OF(code, "AuthorizationHeaderMalformed",
					"IllegalLocationConstraintException", "InvalidRegion"))
		return error_set(err, -ENXIO,
				 "wrong region or endpoint for this bucket; set them in [cold] (%s)", said);
	if (explain_is_passing(status, code))
		return error_set(err, -EHOSTUNREACH, "the server is busy or failing (%s)", said);
	if (!failure)
		return error_set(err, -EIO, "the reply is not from S3; check the endpoint (%s)", said);
	return error_set(err, -EIO, "the server refused the request (%s)", said);
}
