/* marker: the file in a hot or warm directory that says whose it is. */
#pragma once

#include "base/config.h"

#include <glib.h>
#include <limits.h>

#define MARKER_NAME "tierfs.tier"

struct marker {
	char role[8];
	char node[17];     /* The index that it belongs to. */
	char instance[17]; /* New whenever the directory is made ours, so that a wipe shows. */
	char cold[PATH_MAX], index[PATH_MAX];
};

/* -ENOENT if the directory has none. */
int marker_read(const char *directory, struct marker *ret, struct error *err);

int marker_write(const char *directory, const struct marker *marker, struct error *err);

/* The cold tier as markers and the index name it. The caller frees it. */
char *marker_cold_name(const struct config *config);

/* With symlinks resolved, as far as it exists. The caller frees it. */
char *marker_resolve_path(const char *path);

/* For files in a marker's format, whose values are any bytes. The text is NULL if it is absent, and the
 * caller frees it. Saving is atomic and durable. */
char *marker_get_text(GKeyFile *file, const char *group, const char *key);
void marker_set_text(GKeyFile *file, const char *group, const char *key, const char *value);
int marker_save(GKeyFile *file, const char *path, struct error *err);
