/* version_view: the part of a version that a user may read, by the modes that it was frozen with. */
#pragma once

#include "engine/progress.h"
#include "version.h"

struct version_view {
	const struct caller *user;
	GHashTable *closed; /* The directories that they may not read, with all below those. */
};

/* Give it the entries of a tree in the manifest's order, with none left out. */
bool version_view_admits(struct version_view *view, const struct manifest_entry *entry);
void version_view_clear(struct version_view *view);

/* Whether they may reach and read its root. */
bool version_view_is_open(struct engine *engine, const struct version *version, const struct caller *user);
/* As manifest_merge() with no old side, for the entries that progress->user may read. */
int version_view_each(const struct version *version, manifest_pair_fn *visit, void *arg,
		      struct progress *progress);
/* Its header, with the totals of those entries. */
int version_view_header(struct version *version, struct progress *progress, struct version_header *ret);
