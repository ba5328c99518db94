#include "store/store.h"

#include "base/scope.h"
#include "directory_version.h"

static int store_open_kind(const struct store_setup *setup, struct store **ret, struct error *err)
{
	if (!config_place_is_s3(setup->place))
		return directory_store_open(setup, ret, err);
#ifdef TIERFS_S3
	return s3_store_open(setup, ret, err);
#else
	return error_set(err, -ENOTSUP,
			 "cannot use %s: this tierfs was built without S3; rebuild with -Ds3=enabled",
			 setup->place->path);
#endif
}

int store_open(const struct store_setup *setup, struct store **ret, struct error *err)
{
	TRY(store_open_kind(setup, ret, err));
	meter_install(*ret);
	return 0;
}

enum likeness store_compare(struct store *store, const char *seen, const char *now)
{
	if (store->remote)
		return g_str_equal(seen, now) ? LIKENESS_SAME : LIKENESS_NONE;
	return directory_compare(directory_of(store), seen, now);
}

void store_version_allow_links(const struct store *store, char *version)
{
	if (!store->remote)
		directory_allow_links(version);
}

char *store_version_stem(const struct store *store, const char *version)
{
	return store->remote ? g_strdup(version) : g_strndup(version, directory_stem_bytes(version));
}
