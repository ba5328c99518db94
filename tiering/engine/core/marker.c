#include "marker.h"

#include <glib.h>

#define MARKER_FORMAT 1

#define MARKER_GROUP "tier"

char *marker_get_text(GKeyFile *file, const char *group, const char *key)
{
	g_autofree char *stored = g_key_file_get_value(file, group, key, NULL);
	return stored ? g_uri_unescape_string(stored, NULL) : NULL;
}

void marker_set_text(GKeyFile *file, const char *group, const char *key, const char *value)
{
	g_autofree char *stored = g_uri_escape_string(value, "/:", FALSE);
	g_key_file_set_value(file, group, key, stored);
}

int marker_save(GKeyFile *file, const char *path, struct error *err)
{
	g_autofree char *text = g_key_file_to_data(file, NULL, NULL);
	g_autoptr(GError) failure = NULL;
	if (!g_file_set_contents_full(path, text, -1,
				      G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0600,
				      &failure))
		return error_set(err, -EIO, "cannot write %s: %s", path, failure->message);
	return 0;
}

static bool marker_get(GKeyFile *file, const char *key, char *ret, size_t capacity)
{
	g_autofree char *value = marker_get_text(file, MARKER_GROUP, key);
	return value && g_strlcpy(ret, value, capacity) < capacity;
}

int marker_read(const char *directory, struct marker *ret, struct error *err)
{
	g_autofree char *path = g_build_filename(directory, MARKER_NAME, NULL);
	g_autoptr(GKeyFile) file = g_key_file_new();
	g_autoptr(GError) failure = NULL;
	if (!g_key_file_load_from_file(file, path, G_KEY_FILE_NONE, &failure))
		return error_set(err,
				 g_error_matches(failure, G_FILE_ERROR, G_FILE_ERROR_NOENT) ? -ENOENT : -EIO,
				 "cannot read %s: %s", path, failure->message);
	int format = g_key_file_get_integer(file, MARKER_GROUP, "format", NULL);
	if (format > MARKER_FORMAT)
		return error_set(err, -EPROTO,
				 "%s has format %d, and this tierfs reads up to %d; upgrade tierfs", path,
				 format, MARKER_FORMAT);
	if (!marker_get(file, "role", ret->role, sizeof(ret->role)) ||
	    !marker_get(file, "node", ret->node, sizeof(ret->node)) ||
	    !marker_get(file, "instance", ret->instance, sizeof(ret->instance)) ||
	    !marker_get(file, "cold", ret->cold, sizeof(ret->cold)) ||
	    !marker_get(file, "index", ret->index, sizeof(ret->index)))
		return error_set(err, -EIO, "%s is damaged; restore it, or empty the directory", path);
	return 0;
}

int marker_write(const char *directory, const struct marker *marker, struct error *err)
{
	g_autoptr(GKeyFile) file = g_key_file_new();
	g_key_file_set_integer(file, MARKER_GROUP, "format", MARKER_FORMAT);
	marker_set_text(file, MARKER_GROUP, "role", marker->role);
	marker_set_text(file, MARKER_GROUP, "node", marker->node);
	marker_set_text(file, MARKER_GROUP, "instance", marker->instance);
	marker_set_text(file, MARKER_GROUP, "cold", marker->cold);
	marker_set_text(file, MARKER_GROUP, "index", marker->index);

	g_autofree char *path = g_build_filename(directory, MARKER_NAME, NULL);
	return marker_save(file, path, err);
}

char *marker_resolve_path(const char *path)
{
	g_autofree char *existing = g_canonicalize_filename(path, NULL);
	g_autoptr(GString) rest = g_string_new(NULL);
	for (;;) {
		g_autofree char *resolved = realpath(existing[0] ? existing : "/", NULL);
		if (resolved)
			return g_build_filename(resolved, rest->str, NULL);
		char *slash = strrchr(existing, '/');
		g_string_prepend(rest, slash);
		*slash = '\0';
	}
}

char *marker_cold_name(const struct config *config)
{
	if (!config_cold_is_s3(config))
		return marker_resolve_path(config->cold.path);
	char *name = g_strdup(config->cold.path);
	for (size_t end = strlen(name); name[end - 1] == '/'; end--)
		name[end - 1] = '\0';
	return name;
}
