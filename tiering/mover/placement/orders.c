/* Promoting, demoting and pinning by hand: what would move, and whether it fits. */
#include "mover/namespace/names.h"
#include "mover/placement/convoy.h"
#include "mover/placement/patrol.h"
#include "mover/placement/pins.h"
#include "mover/placement/place.h"
#include "mover/placement/standing.h"
#include "mover/upkeep.h"
#include "mover/writeback/delay.h"

/* How long files that are open or mapped are waited for, once all the others have moved (I9). */
#define BUSY_PATIENCE_NS (3 * NS_PER_S)

struct order {
	struct tiers *tiers;
	const struct order_request *request;
	const GArray *roots;
	struct progress *progress;
	struct error *err;
	struct convoy *convoy;
	GHashTable *linked;
	uint64_t root_pin; /* The pin that covers the root being walked, which a new pin overrides. */

	uint64_t free_files, held_files; /* Those that may be where they are asked to be, and those not. */
	struct error hold;               /* What holds the first. */
	/* What the files need on `to`, with those that are there: all, the pinned, and under each quota. */
	uint64_t disk_bytes, pinned_bytes, quota_bytes[CONFIG_RULES_MAX];
};

/* Why the file may not go where the order says, or NULL. */
static const char *order_obstacle(struct order *order, const struct inode *inode,
				  const struct standing *standing)
{
	const struct order_request *request = order->request;
	bool overridden = request->kind == ORDER_PIN &&
			  (!standing->pinned_ino || standing->pinned_ino == order->root_pin);
	if (request->to != TIER_COLD && !ruling_allows(&standing->ruling, request->to))
		return "a rule keeps it off that tier";
	if (standing->pin != TIER_COLD && standing->pin != request->to && !overridden)
		return standing->pinned_ino ? "it is pinned" : "a rule pins it";
	if (request->kind == ORDER_DEMOTE && delay_inode_is_scratch(order->tiers, inode))
		return "it is scratch, which is never written back";
	return NULL;
}

/* Gives a resident a new stamp, which keeps the order from evicting it to make room for the rest. */
static int order_spare(struct order *order, uint64_t id)
{
	struct index *index = order->tiers->index;
	struct content content;
	TRANSACTION(index);
	if (index_get_content(index, id, &content) < 0 || !content_flushed(&content))
		return 0;
	content.copy.stamp = index_new_id(index);
	index_put_content(index, &content);
	upkeep_note_unsynced(order->tiers);
	return index_commit(index, order->err);
}

static int order_count(void *arg, const struct inode *inode, const struct content *content)
{
	struct order *order = arg;
	const struct order_request *request = order->request;
	if (!walk_is_first_visit(order->linked, inode))
		return 0;
	bool moves = convoy_needs_move(request->kind, request->to, content);
	struct standing standing = standing_of(order->tiers, inode->ino);
	const char *obstacle = order_obstacle(order, inode, &standing);
	if (obstacle && (moves || request->kind == ORDER_PIN)) {
		g_autofree char *key = NULL;
		if (!order->held_files++ && names_key(order->tiers->index, inode, &key) == 0)
			error_set(&order->hold, 0, "%s: %s; see 'tierfs explain'", key, obstacle);
		return 0;
	}
	order->free_files++;
	order->progress->total_files += moves;
	order->progress->total_bytes += moves ? content->size_bytes : 0;
	bool resident = content->copy.form != COPY_NONE && content->copy.tier == request->to;
	if (request->to == TIER_COLD || !(moves || resident))
		return 0;

	uint64_t bytes = order_disk_bytes(content, request->to);
	int rule = standing_quota_rule(&standing, request->to);
	order->disk_bytes += bytes;
	order->pinned_bytes += standing.pin == request->to ? bytes : 0;
	if (rule != NO_RULE && request->kind != ORDER_PIN)
		order->quota_bytes[rule] += bytes;
	return resident && !request->dry_run && request->kind != ORDER_PIN ? order_spare(order, content->id)
									   : 0;
}

static int order_start(void *arg, const struct inode *inode, const struct content *content)
{
	struct order *order = arg;
	const struct order_request *request = order->request;
	if (!convoy_needs_move(request->kind, request->to, content) ||
	    !walk_is_first_visit(order->linked, inode))
		return 0;
	struct standing standing = standing_of(order->tiers, inode->ino);
	return order_obstacle(order, inode, &standing)
		       ? 0
		       : convoy_add(order->convoy, request->kind, request->to, content);
}

static int order_walk(struct order *order, walk_fn *visit)
{
	struct shard shard = order->request->shard;
	g_hash_table_remove_all(order->linked);
	for (unsigned i = 0; i < order->roots->len; i++) {
		uint64_t ino = g_array_index(order->roots, uint64_t, i);
		order->root_pin = pins_find(order->tiers, ino, &(struct pinned){0});
		TRY(walk_shard(order->tiers, ino, &shard, visit, order, order->progress, order->err));
	}
	return 0;
}

static int order_check_quotas(struct order *order)
{
	enum tier to = order->request->to;
	POLICY(policy, order->tiers);
	for (unsigned i = 0; i < policy->config->rule_count; i++) {
		const struct config_rule *rule = policy->config->rules[i];
		uint64_t limit_bytes = quota_bytes(order->tiers, &rule->settings, to);
		if (order->quota_bytes[i] > limit_bytes)
			return error_set(order->err, -ENOSPC,
					 "the files under rule %s need %s, and do not fit its %s_quota of "
					 "%s; name fewer",
					 rule->name, units_size(order->quota_bytes[i]).text, tier_name(to),
					 units_size(limit_bytes).text);
	}
	return 0;
}

static void order_add_claim(GString *text, uint64_t bytes, const char *what)
{
	if (bytes)
		g_string_append_printf(text, "%s %s %s", text->len ? "," : ", less", units_size(bytes).text,
				       what);
}

static int order_check_fit(struct order *order)
{
	struct tiers *tiers = order->tiers;
	enum tier to = order->request->to;
	if (to == TIER_COLD || !order->disk_bytes)
		return 0;
	TRY(order_check_quotas(order));
	uint64_t pinned_bytes[LOCAL_TIERS];
	TRY(pins_measure(tiers, true, pinned_bytes, order->progress, order->err));
	uint64_t others_bytes = pinned_bytes[to] - MIN(order->pinned_bytes, pinned_bytes[to]);

	uint64_t limit_bytes = place_high_bytes(tiers, to),
		 capacity_bytes = MAX(tiers->tier[to].capacity_bytes, limit_bytes);
	const char *reason = "above the high watermark";
	uint64_t pinnable_bytes = capacity_bytes - MIN(place_headroom_bytes(tiers, to), capacity_bytes);
	if (order->request->kind == ORDER_PIN && pinnable_bytes < limit_bytes) {
		limit_bytes = pinnable_bytes;
		reason = "kept for writers";
	}
	uint64_t on_disk_bytes = (uint64_t)MAX(
		place_disk_bytes(tiers, to) + (int64_t)index_totals(tiers->index).tier[to].used_bytes, 0);
	if (on_disk_bytes < limit_bytes) {
		limit_bytes = on_disk_bytes;
		reason = "that its disk cannot take";
	}
	if (order->disk_bytes + others_bytes <= limit_bytes)
		return 0;

	g_autoptr(GString) claims = g_string_new(NULL);
	order_add_claim(claims, others_bytes, "of other pins");
	order_add_claim(claims, capacity_bytes - limit_bytes, reason);
	return error_set(order->err, -ENOSPC,
			 "these files need %s, and do not fit the %s tier's capacity of %s%s; name fewer",
			 units_size(order->disk_bytes).text, tier_name(to), units_size(capacity_bytes).text,
			 claims->str);
}

static int order_check(struct order *order)
{
	TRY(order_walk(order, order_count));
	if (order->held_files && !order->free_files)
		return error_set(order->err, -EPERM, "nothing was moved; %s", order->hold.text);
	return order_check_fit(order);
}

static int order_check_and_pin(struct order *order)
{
	const struct order_request *request = order->request;
	LOCKED(&order->tiers->pins->changing);
	TRY(order_check(order));
	struct pinned pinned = {request->to, request->for_ns ? clock_wall_ns() + request->for_ns : 0};
	return request->dry_run ? 0 : pins_add(order->tiers, order->roots, pinned, order->err);
}

static int order_flush(struct order *order)
{
	struct tiers *tiers = order->tiers;
	struct progress *progress = order->progress;
	for (unsigned i = 0; i < order->roots->len && index_totals(tiers->index).unflushed_files; i++) {
		g_autofree char *key = NULL;
		if (names_key_of(tiers->index, g_array_index(order->roots, uint64_t, i), &key) == 0)
			TRY(writeback_flush(tiers, key, progress, order->err));
	}
	progress->files = progress->bytes = progress->total_files = progress->total_bytes = 0;
	return 0;
}

static int order_carry_out(struct order *order, uint64_t spare_from_stamp)
{
	AUTO_CONVOY struct convoy *convoy = convoy_new(order->tiers, spare_from_stamp, order->progress);
	order->convoy = convoy;
	int r = order_walk(order, order_start);
	r = r < 0 ? r : convoy_finish(convoy, BUSY_PATIENCE_NS, order->err);
	order->convoy = NULL;
	return r;
}

/* Adds to the note with which the order ends. */
static G_GNUC_PRINTF(2, 3) void order_remark(struct order *order, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	char *note = order->progress->note.text;
	g_strlcat(note, *note ? "; " : "", sizeof(order->progress->note.text));
	g_strlcat(note, text, sizeof(order->progress->note.text));
}

static int order_run(struct tiers *tiers, const GArray *inodes, const struct order_request *request,
		     struct progress *progress, struct error *err)
{
	if (request->to == TIER_WARM && !tiers->tier[TIER_WARM].local)
		return error_set(err, -EINVAL, "this mount has no warm tier; mount it with --warm");
	g_autoptr(GArray) roots = walk_roots(tiers, inodes);
	g_autoptr(GHashTable) linked = g_hash_table_new(NULL, NULL);
	struct order order = {tiers, request, roots, progress, err, .linked = linked};
	bool pins = request->kind == ORDER_PIN;
	if (request->kind == ORDER_DEMOTE && !request->dry_run)
		TRY(order_flush(&order));
	uint64_t stamp = pins ? 0 : tiers_new_id(tiers);
	TRY(pins ? order_check_and_pin(&order) : order_check(&order));

	int r = request->dry_run ? 0 : order_carry_out(&order, stamp);
	if (request->dry_run) {
		progress->files = progress->total_files;
		progress->bytes = progress->total_bytes;
	}
	if (pins && r == -EBUSY)
		order_remark(&order, "files that are open or unflushed will move later");
	else if (pins && r < 0)
		g_strlcat(err->text, "; the pin stands, and tierfs will keep trying", sizeof(err->text));
	if (order.held_files)
		order_remark(&order, "%" PRIu64 " %s left alone, such as %s", order.held_files,
			     order.held_files == 1 ? "file is" : "files are", order.hold.text);
	return pins && r == -EBUSY ? 0 : r;
}

int order_move(struct tiers *tiers, const GArray *inodes, const struct order_request *request,
	       struct progress *progress, struct error *err)
{
	if (request->kind != ORDER_PIN || request->dry_run)
		return order_run(tiers, inodes, request, progress, err);
	tiers->pins->orders++;
	int r = order_run(tiers, inodes, request, progress, err);
	tiers->pins->orders--;
	patrol_soon(tiers);
	return r;
}

int order_unpin(struct tiers *tiers, const GArray *inodes, struct progress *progress, struct error *err)
{
	g_autoptr(GArray) roots = walk_roots(tiers, inodes);
	LOCKED(&tiers->pins->changing);
	for (unsigned i = 0; i < roots->len; i++) {
		uint64_t ino = g_array_index(roots, uint64_t, i);
		struct pinned own;
		uint64_t above = pins_find(tiers, ino, &own);
		g_autofree char *key = NULL;
		g_autofree char *above_key = NULL;
		if (above && above != ino && names_key_of(tiers->index, ino, &key) == 0 &&
		    names_key_of(tiers->index, above, &above_key) == 0)
			return error_set(err, -EPERM, "%s is pinned as part of %s; unpin that", key,
					 *above_key ? above_key : "the whole mount");
	}
	int removed = pins_remove(tiers, roots, err);
	TRY(removed);
	progress->removed = (uint64_t)removed;
	if (rulebook_gives(tiers, RULE_BIT(RULE_PIN)))
		error_set(&progress->note, 0, "files that a rule pins stay pinned");
	return 0;
}
