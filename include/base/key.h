/* key: a path below the mount's root. "a/b" is a file or symlink, "a/" a directory, "" the root. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <string.h>

static inline bool key_is_directory(const char *key)
{
	return !key[0] || key[strlen(key) - 1] == '/';
}

/* Whether one directory is the other, or lies in it. */
static inline bool key_trees_overlap(const char *a, const char *b)
{
	return g_str_has_prefix(a, b) || g_str_has_prefix(b, a);
}

/* How much of `key` is its parent's key. */
static inline size_t key_parent_bytes(const char *key)
{
	size_t bytes = strlen(key);
	if (bytes)
		bytes--;
	while (bytes && key[bytes - 1] != '/')
		bytes--;
	return bytes;
}

/* The caller frees what the rest return. */

static inline char *key_parent(const char *key)
{
	return g_strndup(key, key_parent_bytes(key));
}

static inline char *key_name(const char *key)
{
	const char *name = key + key_parent_bytes(key);
	return g_strndup(name, strcspn(name, "/"));
}

static inline char *key_child(const char *directory_key, const char *name, bool is_directory)
{
	return g_strconcat(directory_key, name, is_directory ? "/" : "", NULL);
}

/* The same name as the other kind: "a/" for "a", and "a" for "a/". */
static inline char *key_twin(const char *key)
{
	return key_is_directory(key) ? g_strndup(key, strlen(key) - 1) : g_strconcat(key, "/", NULL);
}
