/* client: the command's side of fs/protocol.h. */
#pragma once

#include "base/json.h"

#include "command.h"
#include "progress_bar.h"

/* Asks about `path` itself, never a symlink's target. Returns a negative errno, and says nothing. */
int client_ask(const char *path, const char *question, json_t **ret);
/* Explains an errno from a question, and returns the exit status. */
int client_fail(const char *path, int code);
/* For a path in a pack that the kernel serves, a path to the same file through FUSE; otherwise NULL. */
char *client_find_alias(const char *path);
/* What a path from the command line stands for: its target if that is in a mount, or else itself; and
 * in a pack that the kernel serves, the alias of that. */
char *client_resolve(const char *path);

/* Gives `order`, which lacks only its inodes, to the mount of each path, and waits for them all. Nothing is
 * ordered unless every path can be. Returns the exit status, with the totals in `progress`. */
int client_order(json_t *order, char *const *paths, struct progress_bar *progress);

/* Connects to the order socket of the mount that `path` is in, for what only an operator may do. Returns the
 * exit status. */
int client_connect(const char *path, int *ret_fd);
/* The same, but tries once and says nothing. Returns the descriptor, or a negative errno. */
int client_try_connect(const char *path);

/* " by alice", for a row with a uid, or " by root". The caller frees it. */
char *client_holder(const json_t *row);

/* Both give an empty value for a field that is missing. */
static inline long long client_number(const json_t *object, const char *field)
{
	return (long long)json_number_value(json_object_get(object, field));
}

static inline const char *client_text(const json_t *object, const char *field)
{
	const char *text = json_string_value(json_object_get(object, field));
	return text ? text : "";
}

static inline bool client_flag(const json_t *object, const char *field)
{
	return json_is_true(json_object_get(object, field));
}
