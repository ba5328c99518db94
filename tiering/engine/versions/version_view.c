#include "version_view.h"

#include "engine/state/rights.h"
#include "gate.h"

#include <sys/stat.h>

bool version_view_admits(struct version_view *view, const struct manifest_entry *entry)
{
	bool admitted = rights_may_read(view->user, &entry->attributes);
	if (admitted && view->closed) {
		const char *slash = strrchr(entry->path, '/');
		g_autofree char *directory =
			g_strndup(entry->path, slash ? (size_t)(slash - entry->path) : 0);
		admitted = !g_hash_table_contains(view->closed, directory);
	}
	if (admitted || !S_ISDIR(entry->attributes.mode))
		return admitted;
	if (!view->closed)
		view->closed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_hash_table_add(view->closed, g_strdup(entry->path));
	return false;
}

void version_view_clear(struct version_view *view)
{
	g_clear_pointer(&view->closed, g_hash_table_unref);
}

bool version_view_is_open(struct engine *engine, const struct version *version, const struct caller *user)
{
	struct manifest_entry root;
	return !user || (version->manifest && manifest_get(version->manifest, 0, &root) == 0 &&
			 rights_may_read(user, &root.attributes) && gate_holds(engine, &version->header));
}

int version_view_each(const struct version *version, manifest_pair_fn *visit, void *arg,
		      struct progress *progress)
{
	AUTO(version_view_clear) struct version_view view = {progress->user};
	for (uint64_t number = 0; number < version->manifest->entries; number++) {
		struct manifest_entry entry;
		if (!progress->report(progress))
			return -ECANCELED;
		TRY(manifest_get(version->manifest, number, &entry));
		if (version_view_admits(&view, &entry))
			TRY(visit(arg, NULL, &entry));
	}
	return 0;
}

struct totalling {
	struct version_header *header;
	bool open_to_all;
};

static int version_view_count(void *arg, const struct manifest_entry *none,
			      const struct manifest_entry *entry)
{
	struct totalling *totalling = arg;
	uint32_t mode = entry->attributes.mode, needed = S_ISDIR(mode) ? 0555 : S_ISREG(mode) ? 0444 : 0;
	totalling->open_to_all &= (mode & needed) == needed && !acl_any(&entry->attributes);
	totalling->header->entries++;
	totalling->header->files += S_ISREG(mode);
	totalling->header->bytes += S_ISREG(mode) ? entry->size_bytes : 0;
	return 0;
}

int version_view_header(struct version *version, struct progress *progress, struct version_header *ret)
{
	*ret = version->header;
	if (!progress->user || !version->manifest || version->open_to_all)
		return 0;
	struct totalling totalling = {ret, true};
	ret->entries = ret->files = ret->bytes = 0;
	TRY(version_view_each(version, version_view_count, &totalling, progress));
	version->open_to_all = totalling.open_to_all && ret->entries == version->header.entries;
	return 0;
}
