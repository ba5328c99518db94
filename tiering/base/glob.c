#include "base/glob.h"

#include "base/scope.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#define PATTERN_BYTES_MAX 1024
#define ALTERNATIVES_MAX 64
#define ANY_DEPTH "**"

struct glob {
	GPtrArray *alternatives; /* Each is a list of patterns for one name. */
};

void glob_free(struct glob *glob)
{
	if (glob)
		g_ptr_array_unref(glob->alternatives);
	g_free(glob);
}

/* The first of `wanted` that is neither escaped nor inside braces, or the end. */
static const char *glob_find(const char *at, const char *wanted)
{
	for (int depth = 0; *at && (depth || !strchr(wanted, *at)); at++) {
		depth += (*at == '{') - (*at == '}' && depth);
		at += *at == '\\' && at[1];
	}
	return at;
}

/* Refuses what is valid, but means something else to most who write it. */
static int glob_check_name(const char *name, struct error *err)
{
	if (g_str_equal(name, ".."))
		return error_set(err, -EINVAL, "a pattern starts at the mount's root; remove '..'");
	for (const char *at = name; *at; at++) {
		if (*at == '\\' && (!*++at || g_ascii_isalnum(*at)))
			return error_set(err, -EINVAL, "write / between names, and \\\\ for a backslash");
		if (at > name && at[-1] == '\\')
			continue;
		if (g_str_has_prefix(at, ", ") || g_str_has_prefix(at, ",*") || g_str_has_prefix(at, " *."))
			return error_set(
				err, -EINVAL,
				"this is one pattern; write several as {a,b}, or put \\ before the '%c'",
				*at);
		if (g_str_has_prefix(at, ANY_DEPTH) && !g_str_equal(name, ANY_DEPTH))
			return error_set(err, -EINVAL,
					 "** spans directories only as a whole name; write **/*");
	}
	return 0;
}

static int glob_add(struct glob *glob, const char *pattern, struct error *err)
{
	if (glob->alternatives->len == ALTERNATIVES_MAX)
		return error_set(err, -EINVAL, "the braces give over %d alternatives; split the rule",
				 ALTERNATIVES_MAX);
	g_autoptr(GStrvBuilder) names = g_strv_builder_new();
	g_auto(GStrv) parts = g_strsplit(pattern, "/", -1);
	const char *slash = strchr(pattern, '/');
	if (!*pattern)
		return error_set(err, -EINVAL, "an empty pattern matches nothing; write ** for every file");
	if (!slash || (!slash[1] && slash != pattern))
		g_strv_builder_add(names, ANY_DEPTH);
	for (char **part = parts; *part; part++) {
		TRY(glob_check_name(*part, err));
		if (**part && !g_str_equal(*part, "."))
			g_strv_builder_add(names, *part);
	}
	if (g_str_has_suffix(pattern, "/"))
		g_strv_builder_add(names, "*");
	g_ptr_array_add(glob->alternatives, g_strv_builder_end(names));
	return 0;
}

static int glob_expand(struct glob *glob, const char *pattern, struct error *err)
{
	g_autoptr(GPtrArray) left = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(left, g_strdup(pattern));
	while (left->len) {
		g_autofree char *text = g_ptr_array_steal_index(left, left->len - 1);
		const char *open = glob_find(text, "{}");
		if (!*open) {
			TRY(glob_add(glob, text, err));
			continue;
		}
		const char *close = glob_find(open + 1, "}");
		if (*open == '}' || !*close)
			return error_set(err, -EINVAL,
					 "a '%c' has no partner; add one, or write \\%c for itself", *open,
					 *open);
		for (const char *at = open, *end; at < close; at = end) {
			at += strspn(at + 1, " "); /* As in {a, b}. */
			end = glob_find(at + 1, ",}");
			g_ptr_array_add(left, g_strdup_printf("%.*s%.*s%s", (int)(open - text), text,
							      (int)(end - at - 1), at + 1, close + 1));
		}
	}
	return 0;
}

int glob_new(const char *pattern, struct glob **ret, struct error *err)
{
	if (strlen(pattern) > PATTERN_BYTES_MAX)
		return error_set(err, -EINVAL, "the pattern is over %d bytes; shorten it", PATTERN_BYTES_MAX);
	struct glob *glob = g_new(struct glob, 1);
	glob->alternatives = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
	int r = glob_expand(glob, pattern, err);
	if (r < 0)
		glob_free(glob);
	else
		*ret = glob;
	return r;
}

static bool glob_matches_name(const char *pattern, const char *key)
{
	char name[NAME_MAX + 1];
	g_strlcpy(name, key, MIN(strcspn(key, "/") + 1, sizeof(name)));
	return fnmatch(pattern, name, 0) == 0;
}

static const char *glob_next_name(const char *key)
{
	key += strcspn(key, "/");
	return key + (*key == '/');
}

/* Going back only to the latest `**` is enough, and keeps the time to names times patterns. */
static bool glob_matches_names(char *const *names, const char *key)
{
	char *const *retry_names = NULL;
	const char *retry_key = NULL;
	while (*names && *key) {
		if (g_str_equal(*names, ANY_DEPTH)) {
			retry_names = ++names;
			retry_key = key;
		} else if (glob_matches_name(*names, key)) {
			names++;
			key = glob_next_name(key);
		} else if (retry_names) {
			names = retry_names;
			key = retry_key = glob_next_name(retry_key);
		} else {
			return false;
		}
	}
	return !*names;
}

bool glob_matches(const struct glob *glob, const char *key)
{
	for (unsigned i = 0; i < glob->alternatives->len; i++)
		if (glob_matches_names(glob->alternatives->pdata[i], key))
			return true;
	return false;
}

bool glob_may_match_below(const struct glob *glob, const char *directory_key)
{
	for (unsigned i = 0; i < glob->alternatives->len; i++) {
		char *const *names = glob->alternatives->pdata[i];
		const char *key = directory_key;
		while (*names && *key && !g_str_equal(*names, ANY_DEPTH) && glob_matches_name(*names, key)) {
			names++;
			key = glob_next_name(key);
		}
		if (!*names || !*key || g_str_equal(*names, ANY_DEPTH))
			return true;
	}
	return false;
}
