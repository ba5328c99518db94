/* What `status` and `where` show. */
#include "base/device.h"
#include "base/text.h"
#include "mover/cluster/refresher.h"
#include "mover/health.h"
#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"
#include "mover/placement/orders.h"
#include "mover/placement/place.h"
#include "mover/placement/rulebook.h"
#include "mover/prefetch/plan.h"
#include "mover/prefetch/prefetch.h"
#include "mover/repair/care.h"
#include "mover/usage.h"
#include "mover/versions/holder.h"
#include "mover/writeback/written.h"
#include "store/shared.h"

static void describe_count(json_t *object, const char *name, uint64_t count)
{
	json_object_set_new(object, name, json_integer((json_int_t)MIN(count, INT64_MAX)));
}

static void describe_text(json_t *object, const char *name, const char *bytes)
{
	g_autofree char *text = text_escape(bytes);
	json_object_set_new(object, name, json_string(text));
}

static json_t *describe_tier(struct tiers *tiers, enum tier tier, const struct totals *totals, bool names)
{
	struct tier_state *state = &tiers->tier[tier];
	json_t *object = json_pack("{ss}", "name", tier_name(tier));
	if (tier == TIER_COLD) {
		uint64_t total_bytes = 0, free_bytes = 0;
		tiers->store->ops->space(tiers->store, &total_bytes, &free_bytes);
		describe_text(object, "path", tiers->store->name);
		describe_count(object, "capacity_bytes", total_bytes);
		describe_count(object, "used_bytes",
			       totals->bytes - totals->tier[TIER_HOT].unflushed_bytes -
				       totals->tier[TIER_WARM].unflushed_bytes);
		describe_count(object, "files", totals->files - totals->unflushed_files);
		meter_describe(tiers->store, &tiers->config->cold.prices, object);
	} else {
		describe_text(object, "path", tiers->config->local[tier].path);
		describe_count(object, "capacity_bytes", state->capacity_bytes);
		describe_count(object, "used_bytes", totals->tier[tier].used_bytes);
		describe_count(object, "files", totals->tier[tier].files);
		describe_count(object, "errors", state->errors);
	}
	if (tier == TIER_WARM) {
		uint64_t plain_bytes = totals->compressed_plain_bytes;
		describe_count(object, "compressed_files", totals->compressed_files);
		describe_count(object, "compressed_plain_bytes", plain_bytes);
		describe_count(object, "saved_bytes",
			       plain_bytes - MIN(totals->compressed_disk_bytes, plain_bytes));
	}
	describe_count(object, "opens", state->opens);
	describe_count(object, "opened_bytes", state->opened_bytes);
	describe_count(object, "written_bytes", state->written_bytes);
	describe_count(object, "read_bytes", state->read_bytes);
	json_t *device = device_describe(tier == TIER_COLD ? tiers->store->directory_fd : state->local->fd);
	if (device)
		json_object_set_new(object, "device", device);

	struct error cause;
	bool failing = health_is_failing(tiers, tier, &cause);
	json_object_set_new(object, "healthy", json_boolean(!failing));
	if (tier != TIER_COLD) {
		json_object_set_new(object, "stalled", json_boolean(health_is_stalled(tiers, tier)));
		json_object_set_new(object, "full",
				    json_boolean(!failing && place_disk_bytes(tiers, tier) <= 0));
	}
	if (failing) /* The cause may name a file. */
		describe_text(object, "error", names ? cause.text : "failing; the mount's owner can see why");
	return object;
}

json_t *describe_status(struct tiers *tiers, bool names)
{
	bool scanning = scan_is_running(tiers);
	struct totals totals = index_totals(tiers->index);
	json_t *status =
		json_pack("{sb,sb,sb,sb}", "io_uring", tiers->uses_ring, "local_only",
			  tiers->config->local_only, "read_only", tiers->read_only, "scanning", scanning);
	describe_count(status, "files", totals.files);
	describe_count(status, "directories", totals.directories);
	describe_count(status, "bytes", totals.bytes);
	describe_count(status, "unlisted_directories", totals.unlisted);

	uint64_t hits = tiers->tier[TIER_HOT].opens + tiers->tier[TIER_WARM].opens;
	uint64_t opens = hits + tiers->tier[TIER_COLD].opens;
	json_object_set_new(status, "hit_ratio",
			    opens ? json_real((double)hits / (double)opens) : json_null());

	describe_count(status, "unflushed_bytes",
		       totals.tier[TIER_HOT].unflushed_bytes + totals.tier[TIER_WARM].unflushed_bytes);
	describe_count(status, "unflushed_files", totals.unflushed_files);
	describe_count(status, "queued_changes", totals.queued);
	writeback_describe(tiers, status, names);
	care_describe(tiers, status);
	usage_describe(tiers, status, names);
	refresher_describe(tiers->refresher, status);
	if (tiers->shared)
		json_object_set_new(status, "shared", shared_describe(tiers->shared));
	describe_count(status, "egress_today_bytes", rulebook_egress_bytes(tiers));
	describe_count(status, "ballast_missing_bytes", tiers->ballast_missing_bytes);
	describe_count(status, "buffer_bytes", budget_used_bytes(tiers->budget));
	json_object_set_new(status, "prefetch", prefetch_describe(tiers->prefetch));
	json_object_set_new(status, "plans", plans_describe(tiers->plans));

	json_t *list = json_array();
	for (int tier = 0; tier < TIER_COUNT; tier++)
		if (tier == TIER_COLD || tiers->tier[tier].local)
			json_array_append_new(list, describe_tier(tiers, tier, &totals, names));
	json_object_set_new(status, "tiers", list);
	return status;
}

/* Whether the cold tier has these bytes under every one of the file's names, and nothing is queued there. */
static bool describe_is_flushed(struct tiers *tiers, const struct inode *inode, const struct content *content)
{
	g_autoptr(GPtrArray) keys = NULL;
	if (!content_flushed(content) || names_keys(tiers->index, inode, &keys) < 0)
		return false;
	for (unsigned i = 0; i < keys->len; i++) {
		struct seen seen;
		struct queued queued;
		if (index_get_seen(tiers->index, keys->pdata[i], &seen) < 0 || seen.id != content->id ||
		    index_get_queued(tiers->index, keys->pdata[i], &queued) != -ENOENT)
			return false;
	}
	return true;
}

static int describe_frozen(struct tiers *tiers, uint64_t ino, struct content *ret)
{
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(frozen_get(tiers, ino, &version, &entry));
	TRY(S_ISREG(entry.attributes.mode) ? 0 : -ENODATA);
	if (holder_find(tiers, version, &entry, HOLDER_EXISTING, ret, NULL) < 0)
		*ret = (struct content){.size_bytes = entry.size_bytes};
	return 0;
}

int describe_file(struct tiers *tiers, uint64_t ino, json_t **ret)
{
	struct inode inode;
	struct content content;
	if (ino_is_frozen(ino)) {
		TRY(describe_frozen(tiers, ino, &content));
	} else {
		TRY(index_get_inode(tiers->index, ino, &inode));
		TRY(inode.content ? index_get_content(tiers->index, inode.content, &content) : -ENODATA);
		written_look(tiers, &inode, &content);
	}

	bool partial = content.copy.form == COPY_PARTIAL, whole = content.copy.form != COPY_NONE && !partial;
	*ret = json_pack("{sI,ss,sb}", "size_bytes", (json_int_t)content.size_bytes, "tier",
			 tier_name(whole ? content.copy.tier : TIER_COLD), "flushed",
			 ino_is_frozen(ino) || describe_is_flushed(tiers, &inode, &content));
	describe_count(*ret, "local_bytes",
		       whole ? content.size_bytes : MIN(content.copy.disk_bytes, content.size_bytes));
	if (content.copy.form == COPY_FRAMES)
		describe_count(*ret, "compressed_bytes", content.copy.disk_bytes);
	if (partial)
		json_object_set_new(*ret, "partial_tier", json_string(tier_name(content.copy.tier)));
	return 0;
}
