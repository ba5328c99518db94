#include "user_pinning.h"

#include "allowance.h"
#include "enforce.h"
#include "engine/state/constraints.h"
#include "engine/state/names.h"
#include "engine/state/pin_table.h"
#include "engine/state/user_pins.h"
#include "index/namespace.h"
#include "pins.h"
#include "walk.h"

struct measure {
	struct engine *engine;
	const GPtrArray *pins;
	const struct user_pin *pin;
	GHashTable *linked;
	uint64_t bytes, below_ino;
	GArray *files; /* Of struct sized_file, if they are wanted. */
};

struct sized_file {
	uint64_t ino, bytes;
};

/* What the same user has pinned further down counts there. */
static bool measure_covers(void *arg, const struct inode *inode)
{
	const struct measure *measure = arg;
	return inode->ino == measure->pin->ino ||
	       !user_pins_at(measure->pins, inode->ino, measure->pin->user.uid);
}

static int measure_visit(void *arg, const struct inode *inode, const struct content *content)
{
	struct measure *measure = arg;
	if (!measure_covers(measure, inode) || !walk_is_first_visit(measure->linked, inode))
		return 0;
	measure->below_ino = MAX(measure->below_ino, inode->ino + 1);
	struct constraints constraints = constraints_of(measure->engine, inode->ino);
	if ((constraints.pin != TIER_COLD && constraints.pinned_by == CALLER_OPERATOR) ||
	    !rule_result_allows(&constraints.rule_result, measure->pin->pinned.tier))
		return 0;
	struct sized_file file = {inode->ino, local_disk_bytes(content->size_bytes)};
	measure->bytes += file.bytes;
	if (measure->files)
		g_array_append_val(measure->files, file);
	return 0;
}

static int measure_run(struct measure *measure, struct progress *progress, struct error *err)
{
	g_autoptr(GHashTable) linked = measure->linked = g_hash_table_new(NULL, NULL);
	struct progress_part part = progress_part_of(progress, &measure->pin->user);
	return walk_some_files(measure->engine, measure->pin->ino, measure_covers, measure_visit, measure,
			       &part.progress, err);
}

static struct allowance user_pin_allowance(struct engine *engine, const GPtrArray *pins,
					   const struct user_pin *pin)
{
	return allowance_for(engine, pins, (struct hold){pin->user.uid, pin->ino}, pin->pinned.tier);
}

/* The pins in force, with `added` in place of those that the same user had on the same inodes. */
static GPtrArray *user_pinning_merge(struct engine *engine, const GPtrArray *added)
{
	g_autoptr(GPtrArray) before = user_pins_list(engine);
	GPtrArray *merged = user_pins_new_list();
	for (unsigned i = 0; i < before->len; i++) {
		struct user_pin *pin = before->pdata[i];
		if (!pin_has_expired(&pin->pinned) && !user_pins_at(added, pin->ino, pin->user.uid))
			user_pins_add(merged, pin);
	}
	for (unsigned i = 0; i < added->len; i++)
		user_pins_add(merged, added->pdata[i]);
	user_pins_sort(merged);
	return merged;
}

static int user_pinning_refuse_count(struct progress *progress, struct error *err)
{
	return progress_refuse(progress, err, -EDQUOT,
			       "a user may have %d pins at once; pin directories, or unpin some",
			       USER_PINS_MAX);
}

static int user_pinning_check(struct engine *engine, const GPtrArray *merged, const GPtrArray *added,
			      struct progress *progress, struct error *err)
{
	unsigned count = 0;
	uint64_t needed_bytes = 0;
	for (unsigned i = 0; i < merged->len; i++)
		count += ((struct user_pin *)merged->pdata[i])->user.uid == progress->user->uid;
	if (count > USER_PINS_MAX)
		return user_pinning_refuse_count(progress, err);
	for (unsigned i = 0; i < added->len; i++)
		needed_bytes += ((struct user_pin *)added->pdata[i])->held_bytes;

	const struct user_pin *pin = added->pdata[0]; /* Its allowance takes account of the others. */
	struct allowance allowance = user_pin_allowance(engine, merged, pin);
	int64_t short_bytes = (int64_t)pin->held_bytes - allowance.bytes;
	if (short_bytes <= 0)
		return 0;
	return progress_refuse(progress, err, -EDQUOT,
			       "these files need %s on %s, which is %s more than is left of %s (%s); name "
			       "fewer, or see 'tierfs policy show'",
			       units_size(needed_bytes).text, tier_name(pin->pinned.tier),
			       units_size((uint64_t)short_bytes).text, allowance.key,
			       units_size(allowance.limit_bytes).text);
}

static int sized_file_compare(const void *left, const void *right)
{
	uint64_t a = ((const struct sized_file *)left)->ino, b = ((const struct sized_file *)right)->ino;
	return (a > b) - (a < b);
}

/* What a pin holds stays its own, since another grows only into what is left. Needs the pins' lock. */
static void user_pin_settle(struct engine *engine, const GPtrArray *pins, struct user_pin *pin,
			    struct measure *measure)
{
	uint64_t allowed_bytes = (uint64_t)MAX(user_pin_allowance(engine, pins, pin).bytes, 0);
	pin->outgrown = measure->bytes > allowed_bytes;
	bool is_file = measure->files->len == 1 &&
		       g_array_index(measure->files, struct sized_file, 0).ino == pin->ino;
	if (pin->outgrown && is_file && allowed_bytes >= CHUNK_BYTES) /* It holds the file's start. */
		measure->bytes = allowed_bytes / CHUNK_BYTES * CHUNK_BYTES;
	if (pin->outgrown)
		g_array_sort(measure->files, sized_file_compare);
	for (unsigned i = measure->files->len; measure->bytes > allowed_bytes;) {
		const struct sized_file *newest = &g_array_index(measure->files, struct sized_file, --i);
		measure->bytes -= newest->bytes;
		measure->below_ino = newest->ino;
	}
	pin->held_bytes = measure->bytes;
	pin->below_ino = measure->below_ino;
}

/* Cuts new pins down to the allowance, the last first. */
static int user_pinning_trim(struct engine *engine, const GPtrArray *before, const GPtrArray *merged,
			     const GPtrArray *added, struct progress *progress, struct error *err)
{
	for (unsigned i = added->len; i--;) {
		g_autoptr(GArray) files = g_array_new(FALSE, FALSE, sizeof(struct sized_file));
		struct measure measure = {engine, before, added->pdata[i], .files = files};
		TRY(measure_run(&measure, progress, err));
		user_pin_settle(engine, merged, added->pdata[i], &measure);
	}
	return 0;
}

int user_pinning_add(struct engine *engine, const GArray *roots, struct pinned pinned, bool dry_run,
		     bool partial, struct progress *progress, struct error *err)
{
	if (!roots->len || roots->len > USER_PINS_MAX)
		return roots->len ? user_pinning_refuse_count(progress, err) : 0;
	g_autoptr(GPtrArray) before = user_pins_list(engine);
	g_autoptr(GPtrArray) added = user_pins_new_list();
	for (unsigned i = 0; i < roots->len; i++) {
		struct user_pin *pin = user_pins_add_new(added);
		*pin = (struct user_pin){g_array_index(roots, uint64_t, i), pinned, *progress->user};
		struct measure measure = {engine, before, pin};
		TRY(measure_run(&measure, progress, err));
		pin->held_bytes = measure.bytes;
		pin->below_ino = measure.below_ino;
	}
	user_pins_sort(added);

	LOCKED(pins_lock(engine));
	g_autoptr(GPtrArray) merged = user_pinning_merge(engine, added);
	if (partial)
		TRY(user_pinning_trim(engine, before, merged, added, progress, err));
	TRY(user_pinning_check(engine, merged, added, progress, err));
	return dry_run ? 0 : user_pins_store(engine, merged, err);
}

int user_pinning_remove(struct engine *engine, GHashTable *inodes, const struct caller *user,
			struct error *err)
{
	g_autoptr(GPtrArray) before = user_pins_list(engine);
	g_autoptr(GPtrArray) kept = user_pins_new_list();
	int removed = 0;
	for (unsigned i = 0; i < before->len; i++) {
		struct user_pin *pin = before->pdata[i];
		struct inode inode;
		if (pin_has_expired(&pin->pinned) ||
		    index_get_inode(engine->index, pin->ino, &inode) == -ENOENT)
			continue;
		if (inodes && (!user || user->uid == pin->user.uid) &&
		    names_is_within(engine->index, pin->ino, inodes))
			removed++;
		else
			user_pins_add(kept, pin);
	}
	if (kept->len == before->len)
		return 0;
	TRY(user_pins_store(engine, kept, err));
	enforce_soon(engine);
	return removed;
}

int user_pinning_review(struct engine *engine, struct error *err)
{
	g_autoptr(GPtrArray) pins = user_pins_list(engine);
	int failure = 0;
	for (unsigned i = 0; i < pins->len && !engine->stopping; i++) {
		g_autoptr(GArray) files = g_array_new(FALSE, FALSE, sizeof(struct sized_file));
		struct measure measure = {engine, pins, pins->pdata[i], .files = files};
		int r = measure_run(&measure, &(struct progress){.report = progress_unwatched}, err);
		if (r == 0) {
			LOCKED(pins_lock(engine));
			g_autoptr(GPtrArray) now = user_pins_list(engine);
			user_pin_settle(engine, now, pins->pdata[i], &measure);
		}
		failure = r < 0 ? r : failure;
	}
	return failure;
}
