#include "media_types.h"

#include "http.h"

#include <string.h>

#define TABLE_PATH "/etc/mime.types"

/* A line is a type and its extensions. The first line that has an extension decides. */
static void media_types_add(GHashTable *table, char *line)
{
	char *rest;
	line[strcspn(line, "#")] = '\0';
	char *type = strtok_r(line, " \t\r", &rest);
	if (!type || !strchr(type, '/') || !http_is_plain(type))
		return;
	for (const char *word; (word = strtok_r(NULL, " \t\r", &rest));) {
		g_autofree char *extension = g_ascii_strdown(word, -1);
		if (!g_hash_table_contains(table, extension))
			g_hash_table_insert(table, g_steal_pointer(&extension),
					    (char *)g_intern_string(type));
	}
}

static void *media_types_load(void *unused)
{
	GHashTable *table = g_hash_table_new(g_str_hash, g_str_equal);
	g_autofree char *text = NULL;
	char *rest;
	if (g_file_get_contents(TABLE_PATH, &text, NULL, NULL))
		for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
			media_types_add(table, line);
	return table;
}

const char *media_type_of(const char *key)
{
	static GOnce loaded = G_ONCE_INIT;
	const char *dot = strrchr(key, '.');
	if (!dot || dot == key || dot[-1] == '/' || strchr(dot, '/'))
		return NULL;
	g_autofree char *extension = g_ascii_strdown(dot + 1, -1);
	return g_hash_table_lookup(g_once(&loaded, media_types_load, NULL), extension);
}
