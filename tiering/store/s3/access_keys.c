#include "access_keys.h"

#include "base/clock.h"
#include "http.h"
#include "xml.h"

#include <jansson.h>

void s3_keys_clear(struct s3_keys *keys)
{
	g_free(keys->id);
	g_free(keys->secret);
	g_free(keys->token);
	*keys = (struct s3_keys){0};
}

bool s3_keys_set(struct s3_keys *ret, const char *id, const char *secret, const char *token,
		 const char *expiration)
{
	if (!id || !*id || !http_is_plain(id) || !secret || !*secret || (token && !http_is_plain(token)))
		return false;
	int64_t expires_ns = 0;
	if (expiration) {
		g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
		g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(expiration, utc);
		if (!time)
			return false;
		expires_ns =
			clock_from_timespec((struct timespec){.tv_sec = MAX(g_date_time_to_unix(time), 1)});
	}
	*ret = (struct s3_keys){g_strdup(id), g_strdup(secret), token && *token ? g_strdup(token) : NULL,
				expires_ns};
	return true;
}

void s3_keys_sign(const struct s3_keys *keys, struct sigv4_request request)
{
	char timestamp[sizeof("20130524T000000Z")];
	struct tm now;
	strftime(timestamp, sizeof(timestamp), "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &now));
	request.timestamp = timestamp;
	http_add_header(request.headers, "x-amz-date:%s", timestamp);
	http_add_header(request.headers, "x-amz-content-sha256:%s", request.payload_hash);
	if (keys->token)
		http_add_header(request.headers, "x-amz-security-token:%s", keys->token);
	g_autofree char *authorization = sigv4_authorization(&request, keys->id, keys->secret);
	http_add_header(request.headers, "authorization:%s", authorization);
}

bool s3_keys_from_json(const GString *text, bool from_process, struct s3_keys *ret)
{
	json_auto_t *json = json_loadb(text->str, text->len, 0, NULL);
	if (from_process && json_integer_value(json_object_get(json, "Version")) != 1)
		return false;
	return s3_keys_set(ret, json_string_value(json_object_get(json, "AccessKeyId")),
			   json_string_value(json_object_get(json, "SecretAccessKey")),
			   json_string_value(json_object_get(json, from_process ? "SessionToken" : "Token")),
			   json_string_value(json_object_get(json, "Expiration")));
}

bool s3_keys_from_sts(const GString *text, struct s3_keys *ret)
{
	g_autoptr(xml) root = xml_parse(text->str, text->len);
	const struct xml *result =
		xml_child(root, "AssumeRoleResult") ?: xml_child(root, "AssumeRoleWithWebIdentityResult");
	const struct xml *keys = xml_child(result, "Credentials");
	return s3_keys_set(ret, xml_text(keys, "AccessKeyId"), xml_text(keys, "SecretAccessKey"),
			   xml_text(keys, "SessionToken"), xml_text(keys, "Expiration"));
}
