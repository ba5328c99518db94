#include "holders.h"

#include "allowance.h"
#include "base/text.h"
#include "engine/state/names.h"
#include "engine/state/pin_table.h"
#include "engine/state/rights.h"
#include "engine/state/user_pins.h"
#include "engine/versions/catalog.h"
#include "engine/versions/version_requests.h"
#include "engine/versions/version_view.h"

#define PINS_SHOWN 10000

struct holders {
	struct engine *engine;
	const struct caller *user;
	json_t *rows;
	unsigned pins;
	GHashTable *uids;
};

/* Returns the row, or NULL if it is not shown. */
static json_t *holders_add_pin(struct holders *holders, uint64_t ino, const struct pinned *pinned)
{
	struct index *index = holders->engine->index;
	g_autofree char *key = NULL;
	if (pin_has_expired(pinned) || names_key_of(index, ino, &key) < 0 ||
	    !rights_may_see(index, holders->user, key) || ++holders->pins > PINS_SHOWN)
		return NULL;
	g_autofree char *path = text_escape(*key ? key : "./");
	double left_s = (double)(pinned->until_ns - clock_wall_ns()) / NS_PER_S;
	json_t *row = json_pack("{ss,ss,so}", "pin", path, "tier", tier_name(pinned->tier), "expires_in_s",
				pinned->until_ns ? json_real(left_s) : json_null());
	json_array_append_new(holders->rows, row);
	return row;
}

static void holders_add_user_pin(struct holders *holders, const struct user_pin *pin)
{
	if (!pin_has_expired(&pin->pinned))
		g_hash_table_add(holders->uids, GUINT_TO_POINTER(pin->user.uid));
	json_t *row = holders_add_pin(holders, pin->ino, &pin->pinned);
	if (row)
		json_object_set_new(row, "uid", json_integer(pin->user.uid));
	if (row && rights_owns(holders->user, pin->user.uid))
		json_object_update_new(row, json_pack("{sI,sb}", "held_bytes", (json_int_t)pin->held_bytes,
						      "outgrown", (int)pin->outgrown));
}

static void holders_add_requests(struct holders *holders, struct version *version)
{
	g_autoptr(json_t) requests = version_requests_list(holders->engine, version, holders->user);
	g_autofree char *key = g_strconcat(version->header.dataset, "@", version->header.name, NULL);
	g_autofree char *path = text_escape(key);
	bool shown = json_array_size(requests) &&
		     rights_may_see(holders->engine->index, holders->user, key) &&
		     version_view_is_open(holders->engine, version, holders->user);
	for (size_t i = 0; i < json_array_size(requests); i++) {
		json_t *row = json_array_get(requests, i), *uid = json_object_get(row, "uid");
		if (uid)
			g_hash_table_add(holders->uids, GUINT_TO_POINTER(json_integer_value(uid)));
		json_object_set_new(row, "request", json_string(path));
		if (shown)
			json_array_append(holders->rows, row);
	}
}

static int uid_compare(const void *a, const void *b)
{
	return (GPOINTER_TO_UINT(a) > GPOINTER_TO_UINT(b)) - (GPOINTER_TO_UINT(a) < GPOINTER_TO_UINT(b));
}

void holders_describe(struct engine *engine, json_t *rows, struct progress *progress)
{
	g_autoptr(GHashTable) uids = g_hash_table_new(NULL, NULL);
	struct holders holders = {engine, progress->user, rows, 0, uids};
	g_autoptr(GArray) listed = pin_table_list(engine);
	for (unsigned i = 0; i < listed->len; i++)
		holders_add_pin(&holders, g_array_index(listed, struct listed_pin, i).ino,
				&g_array_index(listed, struct listed_pin, i).pinned);
	g_autoptr(GPtrArray) pins = user_pins_list(engine);
	for (unsigned i = 0; i < pins->len; i++)
		holders_add_user_pin(&holders, pins->pdata[i]);
	g_autoptr(GPtrArray) versions = catalog_loaded(engine);
	for (unsigned i = 0; i < versions->len; i++)
		holders_add_requests(&holders, versions->pdata[i]);

	g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(uids), uid_compare);
	for (const GList *each = sorted; each; each = each->next) {
		uint32_t uid = GPOINTER_TO_UINT(each->data);
		json_array_append_new(
			rows,
			json_pack("{sI,sI,sI}", "uid", (json_int_t)uid, "hot_bytes",
				  (json_int_t)allowance_used_bytes(engine, pins, uid, TIER_HOT), "warm_bytes",
				  (json_int_t)allowance_used_bytes(engine, pins, uid, TIER_WARM)));
	}
	if (holders.pins > PINS_SHOWN)
		error_set(&progress->note, 0, "%u more pins are not shown", holders.pins - PINS_SHOWN);
}
