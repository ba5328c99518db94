/* glob: path patterns, matched against keys (key.h) as bytes.
 *
 * `*`, `?` and `[a-z]` stay within one name, `**` as a whole name spans directories, `{a,b}` gives
 * alternatives and `\` takes the next byte literally. As in .gitignore, a pattern with no slash before its
 * end matches at any depth, and one that matches a directory matches everything below it.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>

struct glob;

int glob_new(const char *pattern, struct glob **ret, struct error *err);
/* Accepts NULL. */
void glob_free(struct glob *glob);

bool glob_matches(const struct glob *glob, const char *key);
/* False only if nothing below the directory can match. */
bool glob_may_match_below(const struct glob *glob, const char *directory_key);
