/* line: a manifest's lines: eight fields, and any ACLs as a ninth, separated by tabs. These take and give one
 * without its newline. */
#pragma once

#include "manifest/manifest.h"

int manifest_compare_paths(const char *left, const char *right);

/* Whether two entries of one path are known to have the same bytes or target. */
bool manifest_same_bytes(const struct manifest_entry *left, const struct manifest_entry *right);
void manifest_format(const struct manifest_entry *entry, GString *line);

/* Changes `line`. */
bool manifest_parse(char *line, struct manifest_entry *ret);

/* Whether it is a relative path that cannot leave its tree. */
bool manifest_path_is_safe(const char *path);
