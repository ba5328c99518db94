/* Promoting, demoting and pinning by hand: what would move, and whether it fits. */
#include "move_command.h"

#include "allowance.h"
#include "enforce.h"
#include "engine/files/room.h"
#include "engine/files/sync.h"
#include "engine/state/constraints.h"
#include "engine/state/delay.h"
#include "engine/state/live_policy.h"
#include "engine/state/names.h"
#include "engine/state/pin_table.h"
#include "engine/state/quota.h"
#include "engine/state/rights.h"
#include "engine/state/user_pins.h"
#include "engine/versions/version_requests.h"
#include "flush_as.h"
#include "index/contents.h"
#include "pins.h"
#include "user_pinning.h"

/* How long files that are open or mapped are waited for, once all the others have moved (I9). */
#define BUSY_PATIENCE_NS (3 * NS_PER_S)

struct move_command {
	struct engine *engine;
	const struct move_spec *spec;
	const GArray *roots;
	struct progress *progress;
	struct error *err;
	struct bulk_move *bulk_move;
	GHashTable *linked;
	uint64_t root_pin; /* The pin that covers the root being walked, which a new pin overrides. */

	uint64_t free_files, held_files; /* Those that may be where they are asked to be, and those not. */
	struct error hold;               /* What holds the first. */
	/* What the files need on `to`, with those that are there: all, the pinned, and under each quota. */
	uint64_t disk_bytes, pinned_bytes, quota_bytes[CONFIG_RULES_MAX];
	uint64_t user_limit_bytes; /* What a user, or with `partial` their one quota, may bring there. */
	/* With `partial`: what the files that are in place take, and what is left for the others if they do
	 * not fit. */
	uint64_t placed_bytes, left_bytes;
	uint64_t fit_bytes; /* How much of them fits, if not all; or 0. */
};

/* Whether a new pin takes the place of the one that holds a file. */
static bool move_command_overrides(const struct move_command *command, const struct constraints *constraints)
{
	const struct caller *user = command->progress->user;
	if (command->spec->kind != MOVE_PIN)
		return false;
	if (constraints->pinned_by == caller_uid(user))
		return !constraints->pinned_ino || constraints->pinned_ino == command->root_pin;
	return !user || (constraints->pinned_by != CALLER_OPERATOR && command->spec->to == TIER_HOT);
}

/* Why the file may not go where the command says, or NULL. */
static const char *move_command_obstacle(struct move_command *command, const struct inode *inode,
					 const struct content *content, const struct constraints *constraints)
{
	const struct move_spec *spec = command->spec;
	const struct caller *user = command->progress->user;
	bool overridden = move_command_overrides(command, constraints);
	if (spec->kind == MOVE_DEMOTE && !rights_owns(user, inode->attributes.uid))
		return "it belongs to another user";
	if (spec->kind == MOVE_DEMOTE && user && version_requests_hold(command->engine, content))
		return "a request for a version holds it";
	if (spec->to != TIER_COLD && !rule_result_allows(&constraints->rule_result, spec->to))
		return "a rule keeps it off that tier";
	if (constraints->pin != TIER_COLD && constraints->pin != spec->to && !overridden)
		return constraints->pinned_ino ? "it is pinned" : "a rule pins it";
	if (spec->kind == MOVE_DEMOTE && delay_inode_is_scratch(command->engine, inode))
		return "it is scratch, which is never written back";
	return NULL;
}

/* Gives a resident a new stamp, which keeps the command from evicting it to make room for the rest. */
static int move_command_spare(struct move_command *command, uint64_t id)
{
	struct index *index = command->engine->index;
	struct content content;
	TRANSACTION(index);
	if (index_get_content(index, id, &content) < 0 || !content_flushed(&content))
		return 0;
	content.copy.stamp = index_new_id(index);
	index_put_content(index, &content);
	sync_note_needed(command->engine);
	return index_commit(index, command->err);
}

static int move_command_count(void *arg, const struct inode *inode, const struct content *content)
{
	struct move_command *command = arg;
	const struct move_spec *spec = command->spec;
	if (!walk_is_first_visit(command->linked, inode))
		return 0;
	bool moves = bulk_move_needs_move(spec->kind, spec->to, content);
	struct constraints constraints = constraints_of(command->engine, inode->ino);
	const char *obstacle = move_command_obstacle(command, inode, content, &constraints);
	if (obstacle && (moves || spec->kind == MOVE_PIN)) {
		g_autofree char *key = NULL;
		if (command->held_files++)
			return 0;
		names_key(command->engine->index, inode, &key);
		error_set(&command->hold, 0, "%s: %s; see 'tierfs explain'",
			  rights_name(command->engine->index, command->progress->user, key), obstacle);
		return 0;
	}
	command->free_files++;
	command->progress->total_files += moves;
	command->progress->total_bytes += moves ? content->size_bytes : 0;
	bool resident = copy_is_in(&content->copy, spec->to);
	if (spec->to == TIER_COLD || !(moves || resident))
		return 0;

	bool is_part =
		spec->kind == MOVE_DEMOTE && content->copy.form == COPY_PARTIAL; /* Nothing is fetched. */
	uint64_t bytes = is_part ? content->copy.disk_bytes : bulk_move_disk_bytes(content, spec->to);
	int rule = constraints_quota_rule(&constraints, spec->to);
	command->disk_bytes += bytes;
	command->placed_bytes += moves ? 0 : bytes;
	command->pinned_bytes += constraints.pin == spec->to ? MIN(bytes, constraints.pinned_bytes) : 0;
	if (!spec->partial && command->disk_bytes - command->pinned_bytes > command->user_limit_bytes)
		return progress_refuse(command->progress, command->err, -EDQUOT,
				       "these files need more than the %s of %s that limits.user_hold gives "
				       "one user; name fewer",
				       units_size(command->user_limit_bytes).text, tier_name(spec->to));
	if (rule != NO_RULE && spec->kind != MOVE_PIN)
		command->quota_bytes[rule] += bytes;
	return resident && !spec->dry_run && spec->kind != MOVE_PIN ? move_command_spare(command, content->id)
								    : 0;
}

/* How many of a file's bytes the command has room for: all, or whole chunks. */
static uint64_t move_command_take(struct move_command *command, const struct constraints *constraints,
				  uint64_t bytes)
{
	const struct move_spec *spec = command->spec;
	if (!spec->partial)
		return bytes;
	uint64_t left_bytes = command->fit_bytes ? command->left_bytes : UINT64_MAX;
	if (spec->kind == MOVE_PIN && command->bulk_move) /* A user's pin may not hold it all. */
		left_bytes = constraints->pin == spec->to ? MIN(left_bytes, constraints->pinned_bytes) : 0;
	uint64_t taken_bytes = bytes <= left_bytes ? bytes : left_bytes / CHUNK_BYTES * CHUNK_BYTES;
	command->left_bytes -= command->fit_bytes ? taken_bytes : 0;
	return taken_bytes;
}

/* Before there is a bulk move, it only counts. */
static int move_command_start(void *arg, const struct inode *inode, const struct content *content)
{
	struct move_command *command = arg;
	const struct move_spec *spec = command->spec;
	if (!bulk_move_needs_move(spec->kind, spec->to, content) ||
	    !walk_is_first_visit(command->linked, inode))
		return 0;
	struct constraints constraints = constraints_of(command->engine, inode->ino);
	if (move_command_obstacle(command, inode, content, &constraints))
		return 0;
	uint64_t bytes = bulk_move_disk_bytes(content, spec->to);
	uint64_t taken_bytes = move_command_take(command, &constraints, bytes);
	if (!command->bulk_move) {
		command->progress->total_files += taken_bytes || !bytes;
		command->progress->total_bytes += MIN(taken_bytes, content->size_bytes);
		return 0;
	}
	if (taken_bytes == bytes)
		return bulk_move_add(command->bulk_move, spec->kind, spec->to, content);
	return taken_bytes
		       ? bulk_move_add_start(command->bulk_move, spec->kind, spec->to, content, taken_bytes)
		       : 0;
}

static int move_command_walk(struct move_command *command, walk_fn *visit)
{
	struct shard shard = command->spec->shard;
	g_hash_table_remove_all(command->linked);
	for (unsigned i = 0; i < command->roots->len; i++) {
		uint64_t ino = g_array_index(command->roots, uint64_t, i);
		const struct caller *user = command->progress->user;
		command->root_pin = user ? user_pins_nearest(command->engine, ino, user->uid)
					 : pin_table_find(command->engine, ino, &(struct pinned){0});
		TRY(walk_shard(command->engine, ino, &shard, visit, command, command->progress,
			       command->err));
	}
	return 0;
}

static int move_command_check_quotas(struct move_command *command)
{
	enum tier to = command->spec->to;
	POLICY(policy, command->engine);
	for (unsigned i = 0; i < policy->config->rule_count; i++) {
		const struct config_rule *rule = policy->config->rules[i];
		uint64_t limit_bytes = quota_bytes(command->engine, &rule->settings, to);
		if (command->spec->partial && command->quota_bytes[i] == command->disk_bytes)
			command->user_limit_bytes = MIN(command->user_limit_bytes, limit_bytes);
		else if (command->quota_bytes[i] > limit_bytes)
			return progress_refuse(
				command->progress, command->err, -ENOSPC,
				"the files under rule %s need %s, and do not fit its %s_quota of "
				"%s; name fewer",
				rule->name, units_size(command->quota_bytes[i]).text, tier_name(to),
				units_size(limit_bytes).text);
	}
	return 0;
}

static void move_command_add_deduction(GString *text, uint64_t bytes, const char *what)
{
	if (bytes)
		g_string_append_printf(text, "%s %s %s", text->len ? "," : ", less", units_size(bytes).text,
				       what);
}

static int move_command_check_fit(struct move_command *command)
{
	struct engine *engine = command->engine;
	enum tier to = command->spec->to;
	if (to == TIER_COLD || !command->disk_bytes)
		return 0;
	TRY(move_command_check_quotas(command));
	uint64_t pinned_bytes[LOCAL_TIERS];
	TRY(pins_measure(engine, true, pinned_bytes, command->progress, command->err));
	uint64_t others_bytes = pinned_bytes[to] - MIN(command->pinned_bytes, pinned_bytes[to]);

	uint64_t limit_bytes = room_tier_high_bytes(engine, to),
		 capacity_bytes = MAX(engine->tier[to].capacity_bytes, limit_bytes);
	const char *reason = "above the high watermark";
	uint64_t pinnable_bytes = capacity_bytes - MIN(room_tier_headroom_bytes(engine, to), capacity_bytes);
	if (command->spec->kind == MOVE_PIN && pinnable_bytes < limit_bytes) {
		limit_bytes = pinnable_bytes;
		reason = "kept for writers";
	}
	uint64_t on_disk_bytes = (uint64_t)MAX(
		room_tier_disk_bytes(engine, to) + (int64_t)index_totals(engine->index).tier[to].used_bytes,
		0);
	if (on_disk_bytes < limit_bytes) {
		limit_bytes = on_disk_bytes;
		reason = "that its disk cannot take";
	}
	uint64_t fit_bytes = MIN(limit_bytes - MIN(others_bytes, limit_bytes), command->user_limit_bytes);
	if (command->spec->partial && command->disk_bytes > fit_bytes && fit_bytes >= CHUNK_BYTES) {
		command->fit_bytes = fit_bytes;
		command->left_bytes = fit_bytes - MIN(command->placed_bytes, fit_bytes);
		return 0;
	}
	if (command->disk_bytes + others_bytes <= limit_bytes &&
	    (!command->spec->partial || command->disk_bytes <= fit_bytes))
		return 0;

	g_autoptr(GString) deductions = g_string_new(NULL);
	move_command_add_deduction(deductions, others_bytes, "of other pins");
	move_command_add_deduction(deductions, capacity_bytes - limit_bytes, reason);
	return progress_refuse(
		command->progress, command->err, -ENOSPC,
		"these files need %s, and do not fit the %s tier's capacity of %s%s; name fewer%s",
		units_size(command->disk_bytes).text, tier_name(to), units_size(capacity_bytes).text,
		deductions->str,
		command->spec->partial || command->spec->kind == MOVE_DEMOTE ? "" : ", or add --partial");
}

static int move_command_check(struct move_command *command)
{
	TRY(move_command_walk(command, move_command_count));
	if (command->held_files && !command->free_files)
		return progress_refuse(command->progress, command->err, -EPERM, "nothing was moved; %s",
				       command->hold.text);
	TRY(move_command_check_fit(command));
	if (!command->fit_bytes)
		return 0;
	uint64_t left_bytes = command->left_bytes;
	command->progress->total_files = command->progress->total_bytes = 0;
	TRY(move_command_walk(command, move_command_start));
	command->left_bytes = left_bytes;
	return 0;
}

static int move_command_check_and_pin(struct move_command *command)
{
	const struct move_spec *spec = command->spec;
	if (command->progress->user) {
		TRY(move_command_check(command));
		struct pinned pinned = {
			spec->to, clock_wall_ns() + allowance_lifetime_ns(command->engine, spec->for_ns)};
		return user_pinning_add(command->engine, command->roots, pinned, spec->dry_run, spec->partial,
					command->progress, command->err);
	}
	LOCKED(pins_lock(command->engine));
	TRY(move_command_check(command));
	struct pinned pinned = {spec->to, spec->for_ns ? clock_wall_ns() + spec->for_ns : 0};
	return spec->dry_run ? 0 : pins_add(command->engine, command->roots, pinned, command->err);
}

static int move_command_flush(struct move_command *command)
{
	struct engine *engine = command->engine;
	struct progress *progress = command->progress;
	for (unsigned i = 0; i < command->roots->len && index_totals(engine->index).unflushed_files; i++) {
		g_autofree char *key = NULL;
		if (names_key_of(engine->index, g_array_index(command->roots, uint64_t, i), &key) == 0)
			TRY(flush_as(engine, key, progress, command->err));
	}
	progress->files = progress->bytes = progress->total_files = progress->total_bytes = 0;
	return 0;
}

static int move_command_carry_out(struct move_command *command, uint64_t spare_from_stamp)
{
	AUTO_BULK_MOVE struct bulk_move *bulk_move =
		bulk_move_new(command->engine, spare_from_stamp, command->progress);
	command->bulk_move = bulk_move;
	int r = move_command_walk(command, move_command_start);
	r = r < 0 ? r : bulk_move_finish(bulk_move, BUSY_PATIENCE_NS, command->err);
	command->bulk_move = NULL;
	return r;
}

/* Adds to the note with which the command ends. */
static G_GNUC_PRINTF(2, 3) void move_command_remark(struct move_command *command, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	char *note = command->progress->note.text;
	g_strlcat(note, *note ? "; " : "", sizeof(command->progress->note.text));
	g_strlcat(note, text, sizeof(command->progress->note.text));
}

static int move_command_attempt(struct engine *engine, const GArray *inodes, const struct move_spec *spec,
				struct progress *progress, struct error *err)
{
	if (spec->to == TIER_WARM && !engine_has_tier(engine, TIER_WARM))
		return progress_refuse(progress, err, -EINVAL,
				       "this mount has no warm tier; mount it with --warm");
	g_autoptr(GArray) roots = walk_roots(engine, inodes);
	g_autoptr(GHashTable) linked = g_hash_table_new(NULL, NULL);
	struct move_command command = {
		engine,
		spec,
		roots,
		progress,
		err,
		.linked = linked,
		.user_limit_bytes = progress->user ? allowance_limit_bytes(engine, spec->to) : UINT64_MAX};
	bool pins = spec->kind == MOVE_PIN;
	if (spec->kind == MOVE_DEMOTE && !spec->dry_run)
		TRY(move_command_flush(&command));
	if (spec->kind != MOVE_DEMOTE)
		TRY(walk_catch_up(engine, roots, progress, err));
	uint64_t stamp = pins ? 0 : engine_new_id(engine);
	TRY(pins ? move_command_check_and_pin(&command) : move_command_check(&command));

	int r = spec->dry_run ? 0 : move_command_carry_out(&command, stamp);
	if (spec->dry_run) {
		progress->files = progress->total_files;
		progress->bytes = progress->total_bytes;
	}
	if (command.fit_bytes)
		move_command_remark(&command, "only %s of their %s fit on %s",
				    units_size(command.fit_bytes).text, units_size(command.disk_bytes).text,
				    tier_name(spec->to));
	if (pins && r == -EBUSY)
		move_command_remark(&command, "files that are open or unflushed will move later");
	else if (pins && r < 0)
		g_strlcat(err->text, "; the pin stands, and tierfs will keep trying", sizeof(err->text));
	int64_t lifetime_ns = allowance_lifetime_ns(engine, spec->for_ns);
	if (pins && progress->user && !spec->dry_run && lifetime_ns != spec->for_ns)
		move_command_remark(&command, "a user's pin expires after %s; pin it again to renew it",
				    units_duration(lifetime_ns).text);
	if (command.held_files)
		move_command_remark(&command, "%" PRIu64 " %s left alone, such as %s", command.held_files,
				    command.held_files == 1 ? "file is" : "files are", command.hold.text);
	return pins && r == -EBUSY ? 0 : r;
}

int move_command_run(struct engine *engine, const GArray *inodes, const struct move_spec *spec,
		     struct progress *progress, struct error *err)
{
	if (spec->kind != MOVE_PIN || spec->dry_run)
		return move_command_attempt(engine, inodes, spec, progress, err);
	pins_count_command(engine, 1);
	int r = move_command_attempt(engine, inodes, spec, progress, err);
	pins_count_command(engine, -1);
	enforce_soon(engine);
	return r;
}

/* A pin is removed whole, by naming its own path or one above. */
static int move_command_check_unpin(struct engine *engine, uint64_t ino, struct progress *progress,
				    struct error *err)
{
	const struct caller *user = progress->user;
	uint64_t above = user ? user_pins_nearest(engine, ino, user->uid)
			      : pin_table_find(engine, ino, &(struct pinned){0});
	g_autofree char *key = NULL;
	g_autofree char *above_key = NULL;
	if (!above || above == ino || names_key_of(engine->index, ino, &key) < 0 ||
	    names_key_of(engine->index, above, &above_key) < 0)
		return 0;
	return progress_refuse(progress, err, -EPERM, "%s is pinned as part of %s; unpin that",
			       rights_name(engine->index, user, key),
			       *above_key ? rights_name(engine->index, user, above_key) : "the whole mount");
}

int move_command_unpin(struct engine *engine, const GArray *inodes, struct progress *progress,
		       struct error *err)
{
	g_autoptr(GArray) roots = walk_roots(engine, inodes);
	for (unsigned i = 0; i < roots->len; i++)
		TRY(move_command_check_unpin(engine, g_array_index(roots, uint64_t, i), progress, err));
	LOCKED(pins_lock(engine));
	int removed = pins_remove(engine, roots, progress->user, err);
	TRY(removed);
	progress->removed = (uint64_t)removed;
	if (progress->user && !removed)
		error_set(&progress->note, 0, "you have no pin there, and those of others stay");
	else if (live_policy_gives(engine, RULE_BIT(RULE_PIN)))
		error_set(&progress->note, 0, "files that a rule pins stay pinned");
	return 0;
}
