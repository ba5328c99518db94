/* Asking the store about one key that is not as it was last seen. */
#include "mover/health.h"
#include "mover/namespace/names.h"
#include "mover/namespace/outside.h"
#include "mover/writeback/queue.h"
#include "mover/writeback/settle.h"

/* Whether the object is this node's own doing, whose reply or record was lost. Fills in `seen` if so. */
static bool check_is_ours(struct tiers *tiers, const char *key, const struct store_details *details,
			  struct seen *seen)
{
	struct queued queued;
	struct inode inode;
	if (index_get_queued(tiers->index, key, &queued) < 0 || !queued.tried)
		return false;
	if (!S_ISLNK(seen->object.attributes.mode) || queued.tried_link != settle_link_mark(details->target))
		return settle_recognise(tiers, key, details->write_id, seen);
	bool wanted =
		names_resolve(tiers->index, key, &inode) == 0 && g_str_equal(inode.text, details->target);
	seen->id = wanted ? inode.ino : 0;
	return true;
}

/* Whether recovery has gone back to the bytes that were under `key`, which our own upload had replaced. */
static bool check_overtook(struct tiers *tiers, const char *key, const struct seen *own)
{
	struct seen before;
	struct content content;
	return index_get_seen(tiers->index, key, &before) == 0 && before.id != own->id &&
	       S_ISREG(before.object.attributes.mode) &&
	       index_get_content(tiers->index, before.id, &content) == 0 && content_flushed(&content) &&
	       strcmp(content.cold_key, key) == 0;
}

static int check_absorb(struct tiers *tiers, const char *key, const struct store_entry *found,
			const struct store_details *details, GArray *orphans, struct error *err)
{
	TRANSACTION(tiers->index);
	struct seen before, own = {0};
	if (found)
		own.object = found->object;
	bool changed = true;
	if (!found || !check_is_ours(tiers, key, details, &own) || check_overtook(tiers, key, &own))
		changed = outside_absorb(tiers, key, found, orphans) != OUTCOME_NONE;
	else if (index_get_seen(tiers->index, key, &before) < 0 || before.id != own.id ||
		 before.generation != own.generation ||
		 strcmp(before.object.version, own.object.version) != 0)
		settle_record(tiers, key, &own);
	else
		changed = false;
	TRY(index_commit(tiers->index, err));
	queue_note_flushed(tiers);
	return changed;
}

int outside_check(struct tiers *tiers, const char *key, struct error *err)
{
	g_autofree char *name = key_name(key);
	struct store_details details;
	struct store_entry found = {name, details.target};
	int r = health_note_cold(
		tiers, tiers->store->ops->stat(tiers->store, key, &found.object, &details, err), err);
	if (r < 0 && r != -ENOENT)
		return r;
	if (r < 0 && !tiers->store->remote)
		TRY(health_check_cold(tiers, err)); /* A disk that has gone has not lost its files. */

	struct seen seen;
	uint64_t removed = 0;
	if (r < 0 && key_is_directory(key) && index_get_seen(tiers->index, key, &seen) == 0) {
		TRY(outside_remove_tree(tiers, key, &removed, err));
		return 1;
	}
	g_autoptr(GArray) orphans = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	r = check_absorb(tiers, key, r == 0 ? &found : NULL, &details, orphans, err);
	if (r >= 0)
		outside_reap(tiers, orphans);
	return r;
}

static int check_and_unclaim(struct tiers *tiers, const char *key, struct error *err)
{
	int r = outside_check(tiers, key, err);
	writeback_unclaim(tiers, key);
	return r;
}

int outside_check_in_turn(struct tiers *tiers, const char *key, struct error *err)
{
	while (!writeback_claim(tiers, key)) {
		if (tiers->stopping)
			return -ECANCELED;
		LOCKED(&tiers->writeback->lock);
		clock_wait(&tiers->writeback->settled, &tiers->writeback->lock, 10 * NS_PER_MS);
	}
	return check_and_unclaim(tiers, key, err);
}

bool outside_check_if_free(struct tiers *tiers, const char *key)
{
	return writeback_claim(tiers, key) && check_and_unclaim(tiers, key, &(struct error){""}) > 0;
}

bool outside_check_when_free(struct tiers *tiers, const char *key)
{
	return outside_check_in_turn(tiers, key, &(struct error){""}) > 0;
}
