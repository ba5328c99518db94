#include "related.h"

#include "base/key.h"

/* Adds a group of key[from, to), unless key[numbered, to) has no number. Each number there becomes "0". */
static void related_add(GPtrArray *groups, char kind, const char *key, size_t from, size_t numbered,
			size_t to)
{
	if (numbered + strcspn(key + numbered, "0123456789") >= to)
		return;
	GString *group = g_string_append_c(g_string_new(NULL), kind);
	g_string_append_len(group, key + from, (gssize)(numbered - from));
	for (size_t at = numbered; at < to; at++)
		if (!g_ascii_isdigit(key[at]))
			g_string_append_c(group, key[at]);
		else if (!g_ascii_isdigit(key[at + 1]))
			g_string_append_c(group, '0');
	g_ptr_array_add(groups, g_string_free(group, FALSE));
}

GPtrArray *related_groups(const char *key, size_t kept_bytes)
{
	GPtrArray *groups = g_ptr_array_new_with_free_func(g_free);
	size_t parent_bytes = key_parent_bytes(key), bytes = strlen(key);
	g_ptr_array_add(groups, g_strdup_printf("%c%.*s", GROUP_DIRECTORY, (int)parent_bytes, key));
	related_add(groups, GROUP_PATH, key, 0, 0, bytes);
	for (const char *name = key + kept_bytes, *slash; (slash = strchr(name, '/')); name = slash + 1)
		related_add(groups, GROUP_TREE, key, 0, (size_t)(name - key), (size_t)(slash - key));
	related_add(groups, GROUP_NAME, key, parent_bytes, parent_bytes, bytes);
	return groups;
}
