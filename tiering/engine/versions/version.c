#include "version.h"

struct version *version_new(void)
{
	struct version *version = g_atomic_rc_box_new0(struct version);
	version->requests = json_object();
	return version;
}

struct version *version_ref(struct version *version)
{
	return g_atomic_rc_box_acquire(version);
}

static void version_clear(void *arg)
{
	struct version *version = arg;
	manifest_free(version->manifest);
	json_decref(version->requests);
	g_clear_pointer(&version->shards, g_bytes_unref);
}

void version_unref(struct version *version)
{
	g_atomic_rc_box_release_full(version, version_clear);
}
