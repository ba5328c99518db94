#include "status.h"

#include "base/device.h"
#include "base/text.h"
#include "engine/core/health.h"
#include "engine/files/room.h"
#include "engine/files/usage.h"
#include "engine/files/writing.h"
#include "engine/namespace/refresher.h"
#include "engine/namespace/scan.h"
#include "engine/prefetch/plan.h"
#include "engine/prefetch/prefetch.h"
#include "engine/repair/schedule.h"
#include "engine/state/bandwidth.h"
#include "engine/state/conflicts.h"
#include "engine/state/names.h"
#include "engine/state/queue_status.h"
#include "engine/state/refusals.h"
#include "engine/versions/imports.h"
#include "engine/versions/version.h"
#include "engine/versions/version_inode.h"
#include "engine/versions/version_pack.h"
#include "engine/versions/version_source.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "store/shared.h"

static void status_set_count(json_t *object, const char *name, uint64_t count)
{
	json_object_set_new(object, name, json_integer((json_int_t)MIN(count, INT64_MAX)));
}

static void status_set_text(json_t *object, const char *name, const char *bytes)
{
	g_autofree char *text = text_escape(bytes);
	json_object_set_new(object, name, json_string(text));
}

static void status_set_ratio(json_t *object, const char *name, uint64_t hits, uint64_t misses)
{
	json_object_set_new(object, name,
			    hits || misses ? json_real((double)hits / ((double)hits + (double)misses))
					   : json_null());
}

static void status_set_health(json_t *object, bool failing, const struct error *cause, bool names)
{
	json_object_set_new(object, "healthy", json_boolean(!failing));
	if (failing) /* The cause may name a file. */
		status_set_text(object, "error",
				names ? cause->text : "failing; the mount's owner can see why");
}

static void status_set_device(json_t *object, int fd)
{
	json_t *device = device_describe(fd);
	if (device)
		json_object_set_new(object, "device", device);
}

static json_t *status_of_drive(const struct drive *drive, const struct totals *totals, bool names)
{
	const struct copy_totals *held = &totals->drive[drive->number];
	struct error cause;
	bool failing = health_drive_is_failing(drive, &cause);
	json_t *object = json_pack("{sb,sb,sb,sb}", "stalled", health_is_stalled(drive), "full",
				   !failing && room_disk_bytes(drive) <= 0, "drained", drive->drained,
				   "holds_index", drive->holds_index);
	status_set_text(object, "path", drive->path);
	status_set_count(object, "capacity_bytes", drive->capacity_bytes);
	status_set_count(object, "used_bytes", held->used_bytes);
	status_set_count(object, "files", held->files);
	status_set_count(object, "unflushed_bytes", held->unflushed_bytes);
	status_set_count(object, "errors", drive->errors);
	status_set_count(object, "written_bytes", drive->written_bytes);
	status_set_count(object, "read_bytes", drive->read_bytes);
	status_set_health(object, failing, &cause, names);
	if (drive->disk)
		status_set_device(object, drive->local->fd);
	return object;
}

/* A tier has the path of its first drive. It has stalled if any has, and is full if all that
 * take copies are. */
static void status_add_drives(struct engine *engine, enum tier tier, const struct totals *totals, bool names,
			      json_t *object)
{
	json_t *drives = json_array();
	uint64_t errors = 0;
	bool stalled = false, full = false, roomy = false;
	for (unsigned position = 0; position < engine->tier[tier].drives; position++) {
		const struct drive *drive = drive_at(engine, tier, position);
		json_t *row = status_of_drive(drive, totals, names);
		bool is_full = json_is_true(json_object_get(row, "full"));
		errors += drive->errors;
		stalled |= health_is_stalled(drive);
		full |= is_full;
		roomy |= !is_full && room_takes_copies(drive);
		json_array_append_new(drives, row);
	}
	g_autoptr(json_t) device = device_combine(drives);
	json_object_update_new(object, json_pack("{sb,sb,sO*,so}", "stalled", stalled, "full", full && !roomy,
						 "device", device, "drives", drives));
	status_set_text(object, "path", engine->config->local[tier].paths[0]);
	status_set_count(object, "errors", errors);
}

static json_t *status_of_tier(struct engine *engine, enum tier tier, const struct totals *totals, bool names)
{
	struct tier_state *state = &engine->tier[tier];
	json_t *object = json_pack("{ss}", "name", tier_name(tier));
	if (tier == TIER_COLD) {
		uint64_t total_bytes = 0, free_bytes = 0;
		engine->store->ops->space(engine->store, &total_bytes, &free_bytes);
		status_set_text(object, "path", engine->store->name);
		status_set_count(object, "capacity_bytes", total_bytes);
		status_set_count(object, "used_bytes",
				 totals->bytes - totals->tier[TIER_HOT].unflushed_bytes -
					 totals->tier[TIER_WARM].unflushed_bytes);
		status_set_count(object, "files", totals->files - totals->unflushed_files);
		status_set_device(object, engine->store->directory_fd);
		meter_describe(engine->store, &engine->config->cold.prices, object);
	} else {
		status_set_count(object, "capacity_bytes", state->capacity_bytes);
		status_set_count(object, "used_bytes", totals->tier[tier].used_bytes);
		status_set_count(object, "files", totals->tier[tier].files);
		status_add_drives(engine, tier, totals, names, object);
	}
	if (tier == TIER_WARM) {
		uint64_t plain_bytes = totals->compressed_plain_bytes;
		status_set_count(object, "compressed_files", totals->compressed_files);
		status_set_count(object, "compressed_plain_bytes", plain_bytes);
		status_set_count(object, "saved_bytes",
				 plain_bytes - MIN(totals->compressed_disk_bytes, plain_bytes));
	}
	status_set_count(object, "opens", state->opens);
	status_set_count(object, "opened_bytes", state->opened_bytes);
	status_set_count(object, "served_bytes", state->served_bytes);
	status_set_count(object, "written_bytes", state->written_bytes);
	status_set_count(object, "read_bytes", state->read_bytes);
	struct error cause;
	status_set_health(object, health_is_failing(engine, tier, &cause), &cause, names);
	return object;
}

json_t *status_of_mount(struct engine *engine, bool names)
{
	bool scanning = scan_is_running(engine);
	struct totals totals = index_totals(engine->index);
	json_t *status = json_pack("{sb,sb,sb,sb}", "io_uring", false, "local_only",
				   engine->config->local_only, "read_only", engine->read_only, "scanning",
				   scanning || imports_are_being_scanned(engine));
	status_set_count(status, "files", totals.files);
	status_set_count(status, "directories", totals.directories);
	status_set_count(status, "bytes", totals.bytes);
	status_set_count(status, "unlisted_directories", totals.unlisted);

	const struct tier_state *hot = &engine->tier[TIER_HOT], *warm = &engine->tier[TIER_WARM],
				*cold = &engine->tier[TIER_COLD];
	status_set_ratio(status, "hit_ratio", hot->opens + warm->opens, cold->opens);
	status_set_ratio(status, "byte_hit_ratio", hot->served_bytes + warm->served_bytes,
			 cold->served_bytes);

	status_set_count(status, "unflushed_bytes",
			 totals.tier[TIER_HOT].unflushed_bytes + totals.tier[TIER_WARM].unflushed_bytes);
	status_set_count(status, "unflushed_files", totals.unflushed_files);
	status_set_count(status, "queued_changes", totals.queued);
	queue_describe(engine, status, names);
	refusals_describe(engine, status, names);
	conflicts_describe(engine, status, names);
	schedule_describe(engine, status);
	usage_describe(engine, status, names);
	refresher_describe(engine, status);
	if (engine->shared)
		json_object_set_new(status, "shared", shared_describe(engine->shared));
	status_set_count(status, "egress_today_bytes", bandwidth_egress_bytes(engine));
	status_set_count(status, "ballast_missing_bytes", room_ballast_missing_bytes(engine));
	status_set_count(status, "buffer_bytes", budget_used_bytes(engine->budget));
	json_object_set_new(status, "prefetch", prefetch_describe(engine->prefetch));
	json_object_set_new(status, "plans", plans_describe(engine->plans));

	json_t *list = json_array();
	for (int tier = 0; tier < TIER_COUNT; tier++)
		if (tier == TIER_COLD || engine_has_tier(engine, tier))
			json_array_append_new(list, status_of_tier(engine, tier, &totals, names));
	json_object_set_new(status, "tiers", list);
	return status;
}

/* Whether the cold tier has these bytes under every one of the file's names, and nothing is queued there. */
static bool status_is_flushed(struct engine *engine, const struct inode *inode, const struct content *content)
{
	g_autoptr(GPtrArray) keys = NULL;
	if (!content_flushed(content) || names_keys(engine->index, inode, &keys) < 0)
		return false;
	for (unsigned i = 0; i < keys->len; i++) {
		struct cold_record seen;
		struct queued queued;
		if (index_get_cold_record(engine->index, keys->pdata[i], &seen) < 0 ||
		    seen.id != content->id ||
		    index_get_queued(engine->index, keys->pdata[i], &queued) != -ENOENT)
			return false;
	}
	return true;
}

static int status_of_version_file(struct engine *engine, uint64_t ino, struct content *ret)
{
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(version_inode_get(engine, ino, &version, &entry));
	TRY(S_ISREG(entry.attributes.mode) ? 0 : -ENODATA);
	if (version_source_find(engine, version, &entry, SOURCE_EXISTING, ret, NULL) < 0)
		*ret = (struct content){.size_bytes = entry.size_bytes};
	uint64_t offset_bytes;
	TRY(version_source_offset(version, ret, version_ino_number(ino), &offset_bytes));
	if (version_source_is_image(ret))
		version_pack_narrow(engine, ret, offset_bytes, entry.size_bytes);
	return 0;
}

int status_of_file(struct engine *engine, uint64_t ino, json_t **ret)
{
	struct inode inode;
	struct content content;
	if (ino_is_version(ino)) {
		TRY(status_of_version_file(engine, ino, &content));
	} else {
		TRY(index_get_inode(engine->index, ino, &inode));
		TRY(inode.content ? index_get_content(engine->index, inode.content, &content) : -ENODATA);
		writing_look(engine, &inode, &content);
	}

	bool whole = copy_is_whole(&content.copy), partial = !whole && content.copy.form != COPY_NONE;
	*ret = json_pack("{sI,ss,sb}", "size_bytes", (json_int_t)content.size_bytes, "tier",
			 tier_name(content_tier(&content)), "flushed",
			 ino_is_version(ino) || status_is_flushed(engine, &inode, &content));
	status_set_count(*ret, "local_bytes",
			 whole ? content.size_bytes : MIN(content.copy.disk_bytes, content.size_bytes));
	if (content.copy.form == COPY_FRAMES)
		status_set_count(*ret, "compressed_bytes", content.copy.disk_bytes);
	if (!partial)
		return 0;
	uint64_t hot_bytes = copy_tier_bytes(&content.copy, TIER_HOT),
		 warm_bytes = copy_tier_bytes(&content.copy, TIER_WARM);
	json_object_set_new(*ret, "partial_tier",
			    json_string(tier_name(hot_bytes >= warm_bytes ? TIER_HOT : TIER_WARM)));
	status_set_count(*ret, "hot_bytes", hot_bytes);
	status_set_count(*ret, "warm_bytes", warm_bytes);
	return 0;
}
