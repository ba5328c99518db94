#include "version_deletion.h"

#include "engine/state/rights.h"
#include "engine/versions/catalog_publish.h"
#include "engine/versions/kept_sweep.h"
#include "engine/versions/pack_sweep.h"
#include "engine/versions/version_requests.h"

static int dataset_check_creator(struct engine *engine, const struct listed *listed,
				 struct progress *progress, struct error *err)
{
	struct version_header header;
	TRY(catalog_read_version_header(engine, listed, &header, err));
	if (header.by_user && rights_owns(progress->user, header.creator))
		return 0;
	return progress_refuse(progress, err, -EPERM,
			       "%s@%s was made by someone else; only they or root may delete it",
			       header.dataset, header.name);
}

int dataset_delete(struct engine *engine, const char *dataset, const char *name, struct progress *progress,
		   struct error *err)
{
	if (engine->read_only)
		return progress_refuse(progress, err, -EROFS,
				       "the mount is read-only, so no version can be deleted there");
	TRY(catalog_sync(engine, 0, err));
	struct listed wanted = catalog_name(dataset, strlen(dataset), name);
	AUTO_VERSION struct version *version = catalog_find(engine, wanted.name);
	g_autoptr(GArray) listed = catalog_listed(engine, NULL, NULL);
	for (unsigned i = 0; i < listed->len; i++) {
		if (!g_str_equal(g_array_index(listed, struct listed, i).name, wanted.name))
			continue;
		TRY(progress->user ? dataset_check_creator(engine, &g_array_index(listed, struct listed, i),
							   progress, err)
				   : 0);
		if (version && version_requests_any(engine, version))
			return progress_refuse(
				progress, err, -EBUSY,
				"%s@%s is requested; run 'tierfs dataset release --all' first%s", dataset,
				name, progress->user ? ", and wait for the requests of others to end" : "");
		TRY(catalog_withdraw(engine, &g_array_index(listed, struct listed, i), err));
		if (pack_sweep(engine, progress, err) < 0 || kept_sweep(engine, progress, err) < 0)
			error_set(&progress->note, 0, "the next delete will free what is left, since %s",
				  err->text[0] && !progress->user ? err->text : "this one was interrupted");
		return 0;
	}
	return progress_refuse(progress, err, -ENOENT,
			       "there is no version %s@%s; 'tierfs dataset list' shows those there are",
			       dataset, name);
}
