#include "store/store.h"

#include "base/scope.h"
#include "directory_version.h"
#include "timeout.h"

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

bool store_is_stalled(struct store *store, struct error *ret_cause)
{
	return !store->remote && timeout_check_stalled(store, ret_cause) < 0;
}

bool store_any_abandoned(void)
{
	return timeout_any_abandoned();
}

void store_merge(struct attributes *ours, const struct attributes *seen, const struct attributes *now)
{
	if (S_ISREG(ours->mode) && ours->mtime_ns == seen->mtime_ns)
		ours->mtime_ns = now->mtime_ns;
	if (now->defaulted || (ours->mode ^ now->mode) & S_IFMT)
		return;
	if (ours->mode == seen->mode && acl_equal(ours, seen)) {
		ours->mode = now->mode;
		memcpy(ours->acls, now->acls, sizeof(ours->acls));
	}
	ours->uid = ours->uid == seen->uid ? now->uid : ours->uid;
	ours->gid = ours->gid == seen->gid ? now->gid : ours->gid;
	ours->defaulted = false;
}

void store_note_former(struct store_change *change, const struct attributes *now)
{
	struct store_former *former = change->former;
	if (!former || !former->merge || attributes_equal(&former->object->attributes, now))
		return;
	former->changed = true;
	former->now = *now;
	const struct attributes *ours = &change->attributes;
	if (now->uid == ours->uid && former->gid_set)
		former->now.gid = ours->gid;
	if (now->uid == ours->uid && former->mode_set) {
		former->now.mode = ours->mode;
		former->now.acls[ACL_KIND_ACCESS] = ours->acls[ACL_KIND_ACCESS];
		if (ours->acls[ACL_KIND_DEFAULT].count)
			former->now.acls[ACL_KIND_DEFAULT] = ours->acls[ACL_KIND_DEFAULT];
	}
	store_merge(&change->attributes, &former->object->attributes, &former->now);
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
