/* related: which removals may be the other half of a save, judging by their paths. Pure.
 *
 * A removal is related to an upload if they have a group in common:
 *
 *   Group            Removal             Upload
 *   GROUP_DIRECTORY  run/last.ckpt       run/best.ckpt
 *   GROUP_PATH       run/step100/model   run/step200/model   The paths differ only in their numbers
 *   GROUP_TREE       run/step100/a       run/step200/b/c     If run/step100/ has itself been removed
 *   GROUP_NAME       old/ckpt1           new/ckpt2           So do the names, which have a number
 */
#pragma once

#include <glib.h>

/* The first byte of a group. */
enum {
	GROUP_DIRECTORY = 'd',
	GROUP_PATH = 'p',
	GROUP_TREE = 't',
	GROUP_NAME = 'n',
};

/* The key's groups, as strings, the closest first. For a removal, `kept_bytes` is how much of the key is
 * directories that still exist; for an upload it is 0. */
GPtrArray *related_groups(const char *key, size_t kept_bytes);
