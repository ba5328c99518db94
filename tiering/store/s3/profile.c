/* The AWS CLI's config and credentials files, which nest settings by indentation. */
#include "profile.h"

#include "base/scope.h"
#include "base/text.h"

#include <string.h>

/* [profile a], [ profile  "a" ] and [profile 'a'] are one section. */
static bool profile_heading_is(char *line, const char *section)
{
	*strrchr(line, ']') = '\0';
	char *heading = g_strstrip(line + 1);
	g_auto(GStrv) words = NULL;
	if (strcmp(heading, section) == 0)
		return true;
	if (!g_shell_parse_argv(heading, NULL, &words, NULL))
		return false;
	g_autofree char *plain = g_strjoinv(" ", words);
	return strcmp(plain, section) == 0;
}

int s3_profile_parse(const char *text, const char *section, GHashTable *values, struct error *err)
{
	g_autofree char *copy = g_strdup(text);
	g_autofree char *group = NULL;
	size_t group_indent = 0;
	bool found = false, inside = false;
	struct text_lines lines = {copy};
	for (char *line; (line = text_next_line(&lines));) {
		if (text_is_comment(line))
			continue;
		if (*line == '[' || lines.indent <= group_indent)
			g_clear_pointer(&group, g_free);
		if (*line == '[' && strchr(line, ']')) {
			inside = profile_heading_is(line, section);
			found |= inside;
			continue;
		}

		char *value = strpbrk(line, "=:");
		if (*line == '[' || (inside && !value))
			return error_set(err, -EINVAL, "line %u is neither [section] nor name = value",
					 lines.number);
		if (!inside)
			continue;
		*value++ = '\0';
		char *name = g_ascii_strdown(g_strchomp(line), -1);
		if (*g_strchug(value)) {
			g_hash_table_insert(values,
					    group ? g_strjoin(".", group, name, NULL) : g_strdup(name),
					    g_strdup(value));
		} else if (!group) {
			group = g_strndup(name, NAME_MAX);
			group_indent = lines.indent;
		}
		g_free(name);
	}
	return found;
}

static int profile_add(const char *path, const char *kind, const char *name, GHashTable *values, bool *found,
		       struct error *err)
{
	g_autofree char *text = NULL, *section = g_strconcat(kind, name, NULL);
	struct error cause;
	int r = text_read_file(path, &text, &cause);
	if (r == -ENOENT || r == -ENOTDIR)
		return 0;
	if (r < 0)
		return error_set(err, r, "%s", cause.text);
	r = s3_profile_parse(text, section, values, &cause);
	if (r < 0)
		return error_set(err, r, "%s: %s", path, cause.text);
	*found |= r;
	return 0;
}

int s3_profile_load(const struct s3_settings *settings, const char *name, GHashTable **ret, struct error *err)
{
	g_autoptr(GHashTable) values = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	bool found = g_str_equal(name, "default");
	if (found)
		TRY(profile_add(settings->config_path, "", "default", values, &found, err));
	TRY(profile_add(settings->config_path, "profile ", name, values, &found, err));

	/* Keys count as a set, and those in the config file rank below credential_process. */
	const char *names[] = {"aws_access_key_id", "aws_secret_access_key", "aws_session_token"};
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
		char *value = g_strdup(g_hash_table_lookup(values, names[i]));
		g_hash_table_insert(values, g_strconcat("config.", names[i], NULL), value);
		g_hash_table_remove(values, names[i]);
	}

	TRY(profile_add(settings->credentials_path, "", name, values, &found, err));
	if (!found)
		return error_set(err, -EINVAL, "the AWS profile '%s' is in neither %s nor %s", name,
				 settings->config_path, settings->credentials_path);
	const char *services = g_hash_table_lookup(values, "services");
	if (services)
		TRY(profile_add(settings->config_path, "services ", services, values, &found, err));
	*ret = g_steal_pointer(&values);
	return 0;
}
