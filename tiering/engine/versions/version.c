#include "version.h"

static void holding_free(void *arg)
{
	struct holding *holding = arg;
	json_decref(holding->requests);
	reservation_clear(&holding->reservation);
	g_free(holding);
}

struct holding *version_holding(struct version *version, uint32_t uid)
{
	for (unsigned i = 0; i < version->holdings->len; i++)
		if (((struct holding *)version->holdings->pdata[i])->uid == uid)
			return version->holdings->pdata[i];
	struct holding *holding = g_new(struct holding, 1);
	*holding = (struct holding){uid, json_object()};
	g_ptr_array_add(version->holdings, holding);
	return holding;
}

void version_copy_holdings(struct version *to, const struct version *from)
{
	for (unsigned i = 0; i < from->holdings->len; i++) {
		const struct holding *old = from->holdings->pdata[i];
		struct holding *holding = version_holding(to, old->uid);
		json_object_update(holding->requests, old->requests);
		reservation_copy(&holding->reservation, &old->reservation);
	}
}

struct version *version_new(void)
{
	struct version *version = g_atomic_rc_box_new0(struct version);
	version->holdings = g_ptr_array_new_with_free_func(holding_free);
	version_holding(version, CALLER_OPERATOR);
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
	pack_free(version->pack);
	g_free(version->mount_refusal);
	g_ptr_array_unref(version->holdings);
}

void version_unref(struct version *version)
{
	g_atomic_rc_box_release_full(version, version_clear);
}
