#include "role.h"

#include "base/scope.h"
#include "base/text.h"

static GString *role_form(const struct s3_role *role, const char *token)
{
	GString *form = g_string_new("Version=2011-06-15");
	const char *fields[][2] = {{"Action", token ? "AssumeRoleWithWebIdentity" : "AssumeRole"},
				   {"RoleArn", role->arn},
				   {"RoleSessionName", role->session ? role->session : "tierfs"},
				   {"DurationSeconds", role->duration_s},
				   {"ExternalId", token ? NULL : role->external_id},
				   {"WebIdentityToken", token}};
	for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
		if (!fields[i][1])
			continue;
		g_string_append_printf(form, "&%s=", fields[i][0]);
		g_string_append_uri_escaped(form, fields[i][1], NULL, FALSE);
	}
	return form;
}

int s3_keys_from_role(const struct s3_sources *sources, const struct s3_role *role, struct s3_keys *ret,
		      struct error *err)
{
	AUTO(http_url_clear) struct http_url url = {0};
	if (!role->arn)
		return error_set(err, -EACCES, "a web identity needs a role; set AWS_ROLE_ARN or role_arn");
	if (!http_url_parse(sources->settings->sts_url, &url))
		return error_set(err, -EACCES, "the STS endpoint must look like https://HOST[:PORT]");
	if (role->token_path && sources->settings->sts_guessed)
		return error_set(err, -EACCES,
				 "the web identity token is not sent to %s, as that is not named as STS; set "
				 "AWS_ENDPOINT_URL_STS, or a profile with keys for this server",
				 url.authority);
	g_autofree char *token = NULL;
	if (role->token_path)
		TRY(text_read_file(role->token_path, &token, err));

	g_autoptr(GString) form = role_form(role, token ? g_strstrip(token) : NULL);
	g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, form->str, -1);
	g_autofree char *path = g_strconcat(url.path, "/", NULL);
	g_autofree char *address = g_strconcat(url.scheme, "://", url.authority, path, NULL);
	g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
	http_add_header(headers, "content-type:application/x-www-form-urlencoded");
	http_add_header(headers, "host:%s", url.authority);
	struct sigv4_request signing = {
		"POST", path, "", headers, hash, .region = sources->settings->region, .service = "sts"};
	if (role->keys)
		s3_keys_sign(role->keys, signing);

	struct http_request request = {"POST", address, headers, {form->str, form->len}};
	AUTO(http_reply_clear) struct http_reply reply = {0};
	g_autofree char *source = g_strconcat("STS at ", url.authority, NULL);
	TRY(s3_source_ask(sources, source, &request, &reply, err));
	return s3_source_checked(s3_keys_from_sts(reply.body, ret), source, err);
}
