#include "view.h"

#include "base/key.h"
#include "engine/files/file_table.h"
#include "engine/namespace/external_check.h"
#include "engine/namespace/list_ahead.h"
#include "engine/namespace/recheck.h"
#include "engine/namespace/standing.h"
#include "engine/state/check_budget.h"
#include "engine/state/corrections.h"
#include "engine/state/names.h"
#include "engine/versions/catalog.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "sharing.h"

/* A new name is found within two seconds: the kernel keeps its absence for what is left of this. */
#define ABSENT_NS (1500 * NS_PER_MS)
/* A listing this young is not repeated for a name that it lacks; or for an open after a pause. */
#define YOUNG_NS (800 * NS_PER_MS)
#define YOUNG_FOR_OPEN_NS (3 * NS_PER_S)
/* By then the kernel has been told of a change. */
#define TOLD_NS (2 * NS_PER_S)

static bool view_has_waited(const struct call *call)
{
	return call->waiter.waited & WAIT_VIEW;
}

/* Whether the cold tier has just been asked about the name, for this request or the one before. */
static bool view_has_answer(struct call *call, struct check_subject subject)
{
	if (view_has_waited(call))
		check_budget_note_answer(call->engine->check_budget, subject, clock_steady_ns());
	return view_has_waited(call) ||
	       check_budget_has_answer(call->engine->check_budget, subject, clock_steady_ns());
}

static bool view_can_afford(struct call *call, enum check_reason reason, const struct standing *standing,
			    struct check_subject subject)
{
	return check_budget_take(call->engine->check_budget, reason, standing->tree, subject,
				 clock_steady_ns());
}

/* Asks about a name in whichever way is quicker. */
static int view_ask(struct call *call, const struct standing *standing, struct check_subject subject)
{
	struct engine *engine = call->engine;
	struct inode directory;
	if (index_get_inode(engine->index, subject.directory, &directory) < 0)
		return 0;
	int r = standing->large || directory.unlisted
			? recheck_name(engine, subject.directory, subject.name, false, &call->waiter)
			: recheck_directory(engine, subject.directory, false, &call->waiter);
	if (r == PARKED && !standing->current)
		list_ahead_note_wait(engine, subject.directory);
	return r;
}

static int view_ask_for_lookup(struct call *call, const struct standing *standing,
			       struct check_subject subject)
{
	int r = view_ask(call, standing, subject);
	if (r == PARKED)
		check_budget_note_lookup(call->engine->check_budget, subject, true);
	return r;
}

int view_lookup(struct call *call, uint64_t parent, const char *name)
{
	struct engine *engine = call->engine;
	struct check_subject subject = {parent, name};
	struct entry entry;
	check_budget_note_lookup(engine->check_budget, subject, false);
	/* A path into a version is no use of the directory that it begins in. */
	if (strchr(name, '@') && index_get_entry(engine->index, parent, name, &entry) < 0)
		return 0;
	struct standing standing = standing_of(engine, parent, USE_NAMES);
	if (view_has_waited(call)) {
		check_budget_note_answer(engine->check_budget, subject, clock_steady_ns());
		if (index_get_entry(engine->index, parent, name, &entry) == 0)
			check_budget_refund(engine->check_budget, standing.tree, subject);
		return 0;
	}
	if (standing.current || index_get_entry(engine->index, parent, name, &entry) < 0 ||
	    view_has_answer(call, subject) || sharing_concerns_name(call, parent, name))
		return 0;
	return view_ask_for_lookup(call, &standing, subject);
}

int view_absent(struct call *call, uint64_t parent, const char *name, struct description *ret)
{
	struct engine *engine = call->engine;
	struct check_subject subject = {parent, name};
	struct standing standing = standing_of(engine, parent, USE_NONE);
	*ret = (struct description){.name = VALID_FOR, .valid_ns = ABSENT_NS};
	if (view_has_waited(call)) {
		ret->valid_ns -= standing.large ? 0 : MIN(standing.age_ns, YOUNG_NS);
		return 0;
	}
	bool affordable = !standing.exempt && view_can_afford(call, CHECK_ABSENT, &standing, subject);
	if (!standing.current || (affordable && standing.age_ns > YOUNG_NS))
		TRY(view_ask_for_lookup(call, &standing, subject));
	if (affordable) {
		ret->valid_ns -= MIN(standing.age_ns, YOUNG_NS);
		return 0;
	}
	ret->name = VALID_UNTIL_STALE;
	freshness_count_absent(engine->freshness, parent, 1);
	return 0;
}

int view_renew(struct call *call, uint64_t ino)
{
	struct engine *engine = call->engine;
	struct standing standing = standing_of(engine, ino, USE_WALK);
	if (!standing.kernel_current && !view_has_waited(call)) {
		/* The name is not known here. An open will ask for its own. */
		int r = recheck_directory(engine, ino, standing.large, &call->waiter);
		if (r == PARKED && !standing.current)
			list_ahead_note_wait(engine, ino);
		TRY(r);
	}
	return recheck_await_kernel(engine, standing.changed_ns, &call->waiter);
}

/* The first open after a pause may be a new job's, which expects what was flushed before it began. */
static bool view_is_due_for_open(struct call *call, const struct standing *standing, uint64_t directory)
{
	return !standing->current ||
	       (standing->quiet && !standing->exempt && standing->age_ns > YOUNG_FOR_OPEN_NS &&
		view_can_afford(call, CHECK_OPEN, standing, (struct check_subject){directory, ""}));
}

int view_open_directory(struct call *call, uint64_t ino, bool *ret_changed)
{
	struct standing standing = standing_of(call->engine, ino, USE_OPEN);
	*ret_changed = clock_steady_ns() - standing.changed_ns < TOLD_NS;
	if (view_has_waited(call) || (standing.large && standing.current) || sharing_concerns(call, ino) ||
	    !view_is_due_for_open(call, &standing, ino))
		return 0;
	int r = recheck_directory(call->engine, ino, false, &call->waiter);
	if (r == PARKED && !standing.current)
		list_ahead_note_wait(call->engine, ino);
	return r;
}

int view_list(struct call *call, uint64_t ino, uint64_t after)
{
	bool current = standing_of(call->engine, ino, USE_NAMES).current;
	return current || after || view_has_waited(call)
		       ? 0
		       : recheck_directory(call->engine, ino, false, &call->waiter);
}

/* What this node has queued under a name. */
enum own_change {
	OWN_NONE,
	OWN_REMOVAL, /* Listings pass over it, so it takes a question of its own. */
	OWN_OTHER,   /* That stands, and write-back finds any conflict. */
};

static enum own_change view_own_change(struct engine *engine, struct check_subject subject)
{
	struct queued queued;
	g_autofree char *above = NULL;
	if (names_key_of(engine->index, subject.directory, &above) < 0)
		return OWN_OTHER;
	g_autofree char *key = key_child(above, subject.name, false);
	if (strlen(key) < KEY_BYTES && index_get_queued(engine->index, key, &queued) == -ENOENT)
		return OWN_NONE;
	return external_check_is_removed(engine, key) ? OWN_REMOVAL : OWN_OTHER;
}

/* Whether to ask about a name that is about to get other bytes, or to lose its own. */
static bool view_is_due_for_change(struct call *call, const struct standing *standing,
				   struct check_subject subject, enum own_change own)
{
	if (standing->exempt || call->engine->read_only || own == OWN_OTHER ||
	    (own == OWN_NONE && view_has_answer(call, subject)) ||
	    sharing_concerns_name(call, subject.directory, subject.name))
		return false;
	return !standing->current || view_can_afford(call, CHECK_REPLACE, standing, subject);
}

static int view_replace(struct call *call, struct check_subject subject)
{
	struct standing standing = standing_of(call->engine, subject.directory, USE_NAMES);
	enum own_change own = view_own_change(call->engine, subject);
	if (!view_is_due_for_change(call, &standing, subject, own))
		return 0;
	if (!standing.current && !standing.large && own == OWN_NONE)
		return view_ask(call, &standing, subject);
	return recheck_name(call->engine, subject.directory, subject.name, true, &call->waiter);
}

int view_open(struct call *call, uint64_t ino, bool writes)
{
	struct engine *engine = call->engine;
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(engine, ino, &file));
	/* Later on, it can only be opened through /proc. */
	if (file->replaced_ns && (view_has_waited(call) || clock_steady_ns() - file->replaced_ns < TOLD_NS))
		return -ESTALE;
	if (call->waiter.waited & ~(unsigned)WAIT_VIEW)
		return 0;
	struct standing standing = standing_of(engine, file->parent, USE_OPEN);
	if (view_has_waited(call) || !(writes || view_is_due_for_open(call, &standing, file->parent)))
		return 0;

	struct inode inode;
	if (index_get_inode(engine->index, ino, &inode) < 0 || !inode.names)
		return 0;
	struct check_subject subject = {inode.parent, inode.name};
	if (writes)
		return view_replace(call, subject);
	return view_has_answer(call, subject) || sharing_concerns(call, ino)
		       ? 0
		       : view_ask(call, &standing, subject);
}

int view_append(struct call *call, uint64_t ino)
{
	AUTO_FILE struct file *file = file_find(call->engine, ino);
	int64_t grown_ns = file ? file->grown_ns : 0;
	bool recent = grown_ns && clock_steady_ns() - grown_ns < CORRECTION_NS;
	return recent && corrections_send_back(call, ino, grown_ns) ? -ESTALE : 0;
}

int view_create(struct call *call, uint64_t parent, const char *name)
{
	return call->waiter.waited ? 0 : view_replace(call, (struct check_subject){parent, name});
}

/* Whether the store is likely to rename the directory itself, which takes along all that is in it. */
static bool view_store_moves_tree(struct engine *engine, uint64_t ino, const struct renaming *renaming)
{
	g_autofree char *key = NULL, *above = NULL;
	if (!engine->store->ops->rename || names_key_of(engine->index, ino, &key) < 0 ||
	    names_key_of(engine->index, renaming->to_parent, &above) < 0)
		return false;
	g_autofree char *to = key_child(above, renaming->to_name, true);
	g_autofree char *twin = key_twin(to);
	struct cold_record seen;
	if (index_get_cold_record(engine->index, to, &seen) == 0 ||
	    index_get_cold_record(engine->index, twin, &seen) == 0)
		return false; /* It has yet to remove what had the name. */
	uint64_t changes;
	g_autoptr(GArray) versions = catalog_listed(engine, key, &changes);
	return !versions->len;
}

static int view_rename_file(struct call *call, const struct renaming *renaming)
{
	struct check_subject ends[] = {{renaming->to_parent, renaming->to_name},
				       {renaming->from_parent, renaming->from_name}};
	unsigned count = 0;
	for (unsigned i = 0; i < G_N_ELEMENTS(ends); i++) {
		struct standing standing = standing_of(call->engine, ends[i].directory, USE_NAMES);
		if (view_is_due_for_change(call, &standing, ends[i], view_own_change(call->engine, ends[i])))
			ends[count++] = ends[i];
	}
	return recheck_rename(call->engine, ends, count, &call->waiter);
}

int view_rename(struct call *call, const struct renaming *renaming)
{
	struct engine *engine = call->engine;
	struct entry moved;
	if (view_has_waited(call) ||
	    index_get_entry(engine->index, renaming->from_parent, renaming->from_name, &moved) < 0)
		return 0;
	if (!S_ISDIR(moved.type))
		return view_rename_file(call, renaming);
	if (engine->read_only || call->waiter.waited & WAIT_CHECK_SOURCE ||
	    standing_of(engine, moved.ino, USE_NONE).exempt)
		return 0;
	return recheck_tree(engine, moved.ino, view_store_moves_tree(engine, moved.ino, renaming),
			    &call->waiter);
}

void view_note_name(struct call *call, uint64_t parent)
{
	freshness_count_absent(call->engine->freshness, parent, -1);
}
