#include "pack_mounts.h"

#include "base/key.h"
#include "catalog_state.h"
#include "engine/state/names.h"
#include "engine/wanted_pack.h"
#include "version_inode.h"
#include "version_requests.h"

/* A request and its staging are two commands, and the second follows within this time. */
#define STAGING_DUE_NS (5 * NS_PER_S)

bool pack_mounts_awaits_staging(const struct version *version)
{
	return version->awaited_stagings || clock_steady_ns() < version->staging_due_ns;
}

GArray *pack_mounts_wanted(struct engine *engine)
{
	GArray *wanted = g_array_new(FALSE, FALSE, sizeof(struct wanted_pack));
	g_autoptr(GPtrArray) versions = catalog_loaded(engine);
	for (unsigned i = 0; i < versions->len; i++) {
		struct version *version = versions->pdata[i];
		version->mount_offered = version->pack && version_requests_any(engine, version) &&
					 (version->mount_offered || !pack_mounts_awaits_staging(version));
		if (!version->mount_offered)
			continue;
		struct wanted_pack pack = {version->slot, version_ino(version, 0),
					   version_ino(version, VERSION_IMAGE_NUMBER),
					   version->pack->layout.has_acls};
		g_snprintf(pack.image_name, sizeof(pack.image_name), PACK_IMAGE_PREFIX "%" PRIu64,
			   version->slot);
		g_snprintf(pack.path, sizeof(pack.path), "%s@%s", version->header.dataset,
			   version->header.name);
		g_array_append_val(wanted, pack);
	}
	return wanted;
}

void pack_mounts_note(struct engine *engine, uint64_t slot, const char *why_not)
{
	AUTO_VERSION struct version *version = catalog_find_slot(engine, slot);
	if (!version)
		return;
	g_autofree char *above = key_parent(version->header.dataset);
	struct inode directory;
	if (why_not)
		version->mounted_in = 0;
	else if (names_resolve(engine->index, above, &directory) == 0)
		version->mounted_in = directory.ino;
	LOCKED(&engine->catalog->lock);
	version->kernel_serves = !why_not;
	g_free(version->mount_refusal);
	version->mount_refusal = g_strdup(why_not);
}

bool pack_mounts_any_in(struct engine *engine, uint64_t directory)
{
	LOCKED(&engine->catalog->lock);
	const GPtrArray *versions = engine->catalog->loaded;
	for (unsigned i = 0; i < versions->len; i++) {
		const struct version *version = versions->pdata[i];
		if (version->manifest && version->mounted_in == directory)
			return true;
	}
	return false;
}

void pack_mounts_expect(struct version *version, bool awaits_staging)
{
	version->staging_due_ns = awaits_staging ? clock_steady_ns() + STAGING_DUE_NS : 0;
}

void pack_mounts_begin_staging(struct version *version)
{
	version->awaited_stagings++;
	version->staging_due_ns = 0;
}

void pack_mounts_end_staging(struct version *version)
{
	version->awaited_stagings--;
}

void pack_mounts_update(struct engine *engine)
{
	if (engine->hooks.packs_changed)
		engine->hooks.packs_changed(engine->hooks.arg);
}

char *pack_mounts_explain(struct engine *engine, struct version *version)
{
	if (version->kernel_serves)
		return NULL;
	if (!version->pack)
		return g_strdup("it is not packed");
	if (!version_requests_any(engine, version))
		return g_strdup("it is not requested on this node");
	if (!version->mount_offered && pack_mounts_awaits_staging(version))
		return g_strdup("it is still being staged");
	LOCKED(&engine->catalog->lock);
	return g_strdup(version->mount_refusal ? version->mount_refusal : "its pack is not mounted yet");
}
