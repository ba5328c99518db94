/* backports: what tierfs uses of GLib 2.68 and 2.70. The build includes it everywhere if GLib is older. */
#pragma once

#include <glib.h>
#include <string.h>
#include <unistd.h> /* From glibc 2.34, glib.h brings it in. */

#if !GLIB_CHECK_VERSION(2, 68, 0)
#define G_NORETURN G_GNUC_NORETURN

#define g_memdup2 backport_memdup
static inline void *backport_memdup(const void *data, size_t bytes)
{
	return data && bytes ? memcpy(g_malloc(bytes), data, bytes) : NULL;
}

/* `find` is not empty. A `limit` of 0 means all. */
static inline unsigned g_string_replace(GString *text, const char *find, const char *replacement,
					unsigned limit)
{
	g_auto(GStrv) parts = g_strsplit(text->str, find, limit ? (int)limit + 1 : 0);
	g_autofree char *joined = g_strjoinv(replacement, parts);
	g_string_assign(text, joined);
	return parts[0] ? g_strv_length(parts) - 1 : 0;
}

struct backport_descent {
	int side;
	const void *key;
};

static inline int backport_descend(const void *key, const void *descent)
{
	((struct backport_descent *)descent)->key = key;
	return ((const struct backport_descent *)descent)->side;
}

static inline void *backport_outermost_key(GTree *tree, int side)
{
	struct backport_descent descent = {side, NULL};
	g_tree_search(tree, backport_descend, &descent);
	return (void *)descent.key;
}

/* A node is good only for its key. */
#define g_tree_node_first(tree) backport_outermost_key(tree, -1)
#define g_tree_node_last(tree) backport_outermost_key(tree, 1)
#define g_tree_node_key(node) (node)

typedef GPtrArray GStrvBuilder;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GStrvBuilder, g_ptr_array_unref)

static inline GStrvBuilder *g_strv_builder_new(void)
{
	return g_ptr_array_new_with_free_func(g_free);
}

static inline void g_strv_builder_add(GStrvBuilder *builder, const char *text)
{
	g_ptr_array_add(builder, g_strdup(text));
}

static inline char **g_strv_builder_end(GStrvBuilder *builder)
{
	g_ptr_array_add(builder, NULL);
	return (char **)g_ptr_array_steal(builder, NULL);
}
#endif

#if !GLIB_CHECK_VERSION(2, 70, 0)
static inline void g_strv_builder_addv(GStrvBuilder *builder, const char **texts)
{
	for (; *texts; texts++)
		g_strv_builder_add(builder, *texts);
}

#define g_strv_builder_add_many(builder, ...) g_strv_builder_addv(builder, (const char *[]){__VA_ARGS__})
#endif
