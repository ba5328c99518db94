#include "rebuild.h"

#include "base/clock.h"
#include "base/crash.h"
#include "engine/core/health.h"
#include "engine/core/marker.h"
#include "engine/files/sync.h"
#include "engine/mount.h"
#include "engine/mount/attach.h"
#include "engine/namespace/listing.h"
#include "engine/namespace/scan.h"
#include "engine/repair/backup_file.h"
#include "engine/repair/restore.h"
#include "engine/repair/unindexed.h"

#include <poll.h>

#define POLL_US 20000
#define BACKUPS_SHOWN 12

struct rebuilding {
	struct config *config;
	struct engine *engine;
	struct progress *progress;
	struct error *err;
	char *database, *unfinished;
	bool resumed, lost; /* An earlier run was cut short; there was no index to go on with. */
	char node[17];      /* The lost index's, or "". */
};

/* The backups in the cold tier. */
struct backup_search {
	struct rebuilding *rebuilding;
	GString *list;
	unsigned count;
	char only[17], own[17]; /* The last one found, and the newest of this host and index directory. */
	int64_t own_ns;
};

static G_GNUC_PRINTF(2, 3) void rebuild_say(struct rebuilding *rebuilding, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_vsnprintf(rebuilding->progress->note.text, sizeof(rebuilding->progress->note.text), format, args);
	va_end(args);
	rebuilding->progress->report(rebuilding->progress);
}

static struct units_text rebuild_time(int64_t time_ns)
{
	struct units_text text = {""};
	struct tm parts;
	if (gmtime_r(&(time_t){time_ns / NS_PER_S}, &parts))
		strftime(text.text, sizeof(text.text), "%FT%TZ", &parts);
	return text;
}

static int rebuild_note_header(void *arg, const json_t *header)
{
	struct backup_search *backup_search = arg;
	g_autofree char *host = backup_bytes(header, "host");
	g_autofree char *index = backup_bytes(header, "index");
	int64_t time_ns = json_integer_value(json_object_get(header, "time_ns"));
	if (++backup_search->count <= BACKUPS_SHOWN)
		g_string_append_printf(backup_search->list, "%s%s (%.40s:%.60s, %s)",
				       backup_search->count > 1 ? ", " : "", backup_search->only,
				       host ? host : "", index ? index : "", rebuild_time(time_ns).text);
	if (!g_strcmp0(host, g_get_host_name()) &&
	    !g_strcmp0(index, backup_search->rebuilding->config->index_path) &&
	    time_ns > backup_search->own_ns) {
		g_strlcpy(backup_search->own, backup_search->only, sizeof(backup_search->own));
		backup_search->own_ns = time_ns;
	}
	return 1;
}

static int rebuild_note_nodes(void *arg, const struct store_entry *entries, size_t count)
{
	struct backup_search *backup_search = arg;
	struct engine *engine = backup_search->rebuilding->engine;
	for (const struct store_entry *found = entries; found < entries + count; found++) {
		char before[sizeof(backup_search->only)];
		if (strlen(found->name) >= sizeof(before) || strcmp(found->name, engine->node) == 0)
			continue;
		memcpy(before, backup_search->only, sizeof(before));
		g_strlcpy(backup_search->only, found->name, sizeof(backup_search->only));
		struct error err;
		int r = backup_read(&(struct backup_source){engine, found->name}, rebuild_note_header,
				    backup_search, &err);
		if (r == -ENOENT)
			memcpy(backup_search->only, before, sizeof(before));
		else if (r < 0 && ++backup_search->count <= BACKUPS_SHOWN) /* Choosing it says why. */
			g_string_append_printf(backup_search->list, "%s%s (unreadable)",
					       backup_search->count > 1 ? ", " : "", found->name);
	}
	return 0;
}

/* With nothing left on this node to say who it was. *ret_own says whether it is surely that node. */
static int rebuild_choose_node(struct rebuilding *rebuilding, bool *ret_own)
{
	g_autoptr(GString) list = g_string_new(NULL);
	struct backup_search backup_search = {rebuilding, list};
	TRY(listing_read(rebuilding->engine, BACKUP_FOLDER, clock_steady_ns(), rebuild_note_nodes,
			 &backup_search, rebuilding->err));
	const char *more = backup_search.count > BACKUPS_SHOWN ? " and more in " BACKUP_FOLDER : "";
	*ret_own = backup_search.own[0];
	if (!rebuilding->lost) {
		if (backup_search.count)
			rebuild_say(rebuilding, "--node would apply the backup of an earlier index: %s%s",
				    list->str, more);
		return 0;
	}
	if (!*ret_own && backup_search.count > 1)
		return error_set(
			rebuilding->err, -EINVAL,
			"no backup is from this host and index directory; choose one with --node, or "
			"give --node " REBUILD_NO_NODE ": %s%s",
			list->str, more);
	g_strlcpy(rebuilding->node, *ret_own ? backup_search.own : backup_search.only,
		  sizeof(rebuilding->node));
	return 0;
}

static int rebuild_mark_unfinished(struct rebuilding *rebuilding)
{
	g_autoptr(GError) failure = NULL;
	g_autofree char *text =
		g_strconcat("1 ", rebuilding->lost ? "lost " : "kept ", rebuilding->node, NULL);
	if (!g_file_set_contents_full(rebuilding->unfinished, text, -1,
				      G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0600,
				      &failure))
		return error_set(rebuilding->err, -EIO, "%s", failure->message);
	CRASH_POINT("rebuild.marked");
	return 0;
}

/* Notes whose the tiers were, before attaching them to a new index changes that. */
static int rebuild_note_loss(struct rebuilding *rebuilding)
{
	struct marker marker;
	for (int tier = 0; tier < LOCAL_TIERS && !rebuilding->lost; tier++)
		for (unsigned i = 0; i < rebuilding->config->local[tier].drives && !rebuilding->node[0]; i++)
			if (marker_read(rebuilding->config->local[tier].paths[i], &marker, NULL) == 0)
				g_strlcpy(rebuilding->node, marker.node, sizeof(rebuilding->node));
	rebuilding->lost = true;
	return rebuild_mark_unfinished(rebuilding);
}

static int rebuild_set_aside(struct rebuilding *rebuilding)
{
	g_autofree char *kept = g_strdup_printf("%s.damaged-%s-%d", rebuilding->database,
						rebuild_time(clock_wall_ns()).text, getpid());
	TRY(rebuild_note_loss(rebuilding));
	if (rename(rebuilding->database, kept) == 0)
		rebuild_say(rebuilding, "the old index is kept as %s; remove it when all is well", kept);
	else if (errno != ENOENT)
		return error_sys(rebuilding->err, -errno, "cannot set aside %s", rebuilding->database);
	CRASH_POINT("rebuild.set_aside");
	return 0;
}

static int rebuild_open(struct rebuilding *rebuilding, bool force, const struct engine_hooks *hooks)
{
	g_autofree char *text = NULL;
	rebuilding->resumed = g_file_get_contents(rebuilding->unfinished, &text, NULL, NULL);
	if (text && (rebuilding->lost = g_str_has_prefix(text, "1 lost ")))
		g_strlcpy(rebuilding->node, text + strlen("1 lost "), sizeof(rebuilding->node));

	if (!force && index_exists(rebuilding->database)) {
		int r = engine_open(rebuilding->config, hooks, &rebuilding->engine, rebuilding->err);
		if (r != -EBADMSG)
			return r < 0 ? r : rebuild_mark_unfinished(rebuilding);
	}
	TRY(attach_check_rebuild(rebuilding->config, rebuilding->err));
	TRY(rebuild_set_aside(rebuilding));
	return engine_open(rebuilding->config, hooks, &rebuilding->engine, rebuilding->err);
}

static int rebuild_list(struct rebuilding *rebuilding)
{
	struct engine *engine = rebuilding->engine;
	TRY(health_check_cold(engine, rebuilding->err));
	TRY(listing_ensure_above(engine, "", rebuilding->err));
	int64_t well_ns = clock_steady_ns();
	for (scan_start(engine); scan_is_running(engine); g_usleep(POLL_US)) {
		rebuilding->progress->files = index_totals(engine->index).files;
		rebuilding->progress->report(rebuilding->progress);
		if (!health_is_failing(engine, TIER_COLD, rebuilding->err))
			well_ns = clock_steady_ns();
		else if (clock_steady_ns() - well_ns > engine->config->cold.outage_ns)
			return -EIO;
	}
	CRASH_POINT("rebuild.listed");
	return 0;
}

static int rebuild_restore(struct rebuilding *rebuilding, bool named)
{
	struct progress *progress = rebuilding->progress;
	int64_t time_ns;
	int r = rebuilding->node[0] ? restore_backup(rebuilding->engine, rebuilding->node, &time_ns, progress,
						     rebuilding->err)
				    : -ENOENT;
	if (r == 0)
		rebuild_say(rebuilding,
			    "applied the backup of node %s, made %s: %" PRIu64
			    " entries restored, and %" PRIu64 " left out as their files have changed or gone",
			    rebuilding->node, rebuild_time(time_ns).text, progress->changed,
			    progress->removed);
	else if (r == -ENOENT && named)
		return error_set(rebuilding->err, r,
				 "node %s has no backup; see " BACKUP_FOLDER " in the cold tier",
				 rebuilding->node);
	else if (r == -ENOENT && rebuilding->lost)
		rebuild_say(rebuilding,
			    "found no backup, so any extended attributes, hard links and pins are lost");
	else if (r != -ENOENT)
		return error_set(rebuilding->err, r, "%s. To do without it, give --node " REBUILD_NO_NODE,
				 rebuilding->err->text);
	return 0;
}

static int rebuild_finish(struct rebuilding *rebuilding)
{
	struct engine *engine = rebuilding->engine;
	rebuilding->progress->files = index_totals(engine->index).files;
	TRY(sync_tiers(engine, rebuilding->err));
	TRY(index_sync_all(engine->index, rebuilding->err));
	CRASH_POINT("rebuild.synced");
	if (unlink(rebuilding->unfinished) < 0 && errno != ENOENT)
		return error_sys(rebuilding->err, -errno, "cannot remove %s", rebuilding->unfinished);
	return 0;
}

static int rebuild_steps(struct rebuilding *rebuilding, const char *node)
{
	struct engine *engine = rebuilding->engine;
	bool own = true, unwanted = g_strcmp0(node, REBUILD_NO_NODE) == 0;
	if (!rebuilding->lost)
		rebuild_say(rebuilding, "the index is sound, and is kept; --force rebuilds it anyway");
	if (node && !unwanted)
		g_strlcpy(rebuilding->node, node, sizeof(rebuilding->node));
	if (!node && !rebuilding->node[0])
		TRY(rebuild_choose_node(rebuilding, &own));
	TRY(rebuild_list(rebuilding));
	TRY(unindexed_recover_copies(engine, rebuilding->resumed, rebuilding->progress, rebuilding->err));
	/* Another node may still need what it holds. */
	if (own && rebuilding->node[0] && strcmp(rebuilding->node, engine->node) != 0)
		TRY(unindexed_recover_held(engine, rebuilding->node, rebuilding->progress, rebuilding->err));
	if (!rebuilding->lost) /* A sound index is no worse for a backup that cannot be applied. */
		TRY(rebuild_finish(rebuilding));
	if (!unwanted)
		TRY(rebuild_restore(rebuilding, node));
	return rebuild_finish(rebuilding);
}

int rebuild_run(struct config *config, const char *node, bool force, const struct engine_hooks *hooks,
		struct progress *progress, struct error *err)
{
	g_autofree char *database = g_build_filename(config->index_path, "db", NULL);
	g_autofree char *unfinished = g_build_filename(config->index_path, RECOVER_UNFINISHED, NULL);
	struct rebuilding rebuilding = {config, NULL, progress, err, database, unfinished};
	config->recovering = config->scan = true;
	int r = rebuild_open(&rebuilding, force, hooks);
	if (r == 0)
		r = rebuild_steps(&rebuilding, node);
	if (rebuilding.engine)
		engine_close(rebuilding.engine, true);
	return r;
}
