/* Keeping to the capacity, with no coordinator.
 *
 * Names are hashes, so every group of folders gets the same share of the data, and has that share of the
 * capacity. Each time a node has written a small part of a share, it lists the group and removes the oldest.
 * So the cluster trims as fast as it writes, however many nodes it has.
 */
#include "store/shared/trim.h"

#include "tier.h"

#include "store/local.h"

#include <stdio.h>
#include <string.h>

#define GROUP_BYTES_MIN (UINT64_C(64) << 20)
#define TRIMS_PER_SHARE 32
#define SLACK_PARTS 8 /* A trim leaves one such part of the share free. */
#define REMOVALS_PER_BATCH 128

struct held {
	int64_t mtime_ns;
	uint64_t disk_bytes;
	const char *name, *version;
};

struct survey {
	GArray *held;
	GStringChunk *texts;
	uint64_t disk_bytes;
};

static uint64_t trim_share_bytes(const struct shared *shared)
{
	return shared->config->capacity_bytes / shared->group_count;
}

uint64_t shared_kept_bytes(const struct shared *shared)
{
	return shared->config->capacity_bytes / 4 * 3; /* Less than a trim leaves, as groups differ. */
}

void trim_init(struct shared *shared)
{
	shared->group_count = 1;
	while (shared->group_count < SHARED_FOLDERS && trim_share_bytes(shared) >= 2 * GROUP_BYTES_MIN)
		shared->group_count *= 2;
	/* Or many nodes that each write little would never trim. */
	for (unsigned i = 0; i < shared->group_count; i++)
		shared->groups[i] = (struct group){
			shared,
			(uint64_t)(g_random_double() * (double)trim_share_bytes(shared) / TRIMS_PER_SHARE)};
}

static int trim_note_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct survey *survey = arg;
	for (const struct store_entry *entry = entries; entry < entries + count; entry++) {
		if (!S_ISREG(entry->object.attributes.mode) || strlen(entry->name) != SHARED_NAME_DIGITS ||
		    strspn(entry->name, "0123456789abcdef") != SHARED_NAME_DIGITS)
			continue;
		struct held held = {entry->object.attributes.mtime_ns,
				    local_disk_bytes(entry->object.size_bytes),
				    g_string_chunk_insert(survey->texts, entry->name),
				    g_string_chunk_insert(survey->texts, entry->object.version)};
		g_array_append_val(survey->held, held);
		survey->disk_bytes += held.disk_bytes;
	}
	return 0;
}

static int trim_oldest_first(const void *a, const void *b)
{
	const struct held *left = a, *right = b;
	int order = (left->mtime_ns > right->mtime_ns) - (left->mtime_ns < right->mtime_ns);
	return order ? order : strcmp(left->name, right->name); /* Nodes that trim at once choose alike. */
}

static int trim_remove(struct shared *shared, struct store *store, const struct held *held, size_t count,
		       struct error *err)
{
	g_autofree struct store_removal *removals = g_new0(struct store_removal, count);
	g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
	for (size_t i = 0; i < count; i++) {
		g_ptr_array_add(keys, g_strdup_printf(SHARED_FOLDER "%.2s/%s", held[i].name, held[i].name));
		removals[i].key = keys->pdata[i];
		g_strlcpy(removals[i].expected.version, held[i].version, VERSION_BYTES);
	}
	store->ops->remove(store, removals, count, err);
	for (size_t i = 0; i < count; i++) {
		if (removals[i].result < 0 && removals[i].result != -ESTALE)
			return removals[i].result;
		shared->evicted_bytes += removals[i].result == 0 ? held[i].disk_bytes : 0;
	}
	return 0;
}

static int trim_group(struct group *group, struct store *store, struct error *err)
{
	struct shared *shared = group->shared;
	g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(struct held));
	g_autoptr(GStringChunk) texts = g_string_chunk_new(1 << 16);
	struct survey survey = {all, texts};
	for (unsigned folder = group - shared->groups; folder < SHARED_FOLDERS;
	     folder += shared->group_count) {
		g_autofree char *key = g_strdup_printf(SHARED_FOLDER "%02x/", folder);
		TRY(store->ops->list(store, key, trim_note_page, &survey, NULL, err));
	}

	g_array_sort(all, trim_oldest_first);
	const struct held *held = (const struct held *)all->data;
	size_t count = 0;
	while (survey.disk_bytes > trim_share_bytes(shared) - trim_share_bytes(shared) / SLACK_PARTS)
		survey.disk_bytes -= held[count++].disk_bytes;
	for (size_t first = 0; first < count; first += REMOVALS_PER_BATCH)
		TRY(trim_remove(shared, store, held + first, MIN(count - first, REMOVALS_PER_BATCH), err));
	return 0;
}

static void trim_run(void *arg)
{
	struct group *group = arg;
	struct shared *shared = group->shared;
	struct store *store;
	struct error err;
	int r = shared_enter(shared, &store, &err);
	if (r == 0) {
		r = trim_group(group, store, &err);
		shared_leave(shared);
	}
	if (r < 0) /* What cannot be trimmed must not be filled. */
		shared_fail_write(shared, r, err.text);

	LOCKED(&shared->lock);
	group->trimming = group->again && r == 0;
	group->again = false;
	if (group->trimming)
		pool_submit(shared->trim_pool, URGENCY_DEMAND, trim_run, group);
}

void trim_note(struct shared *shared, unsigned folder, uint64_t bytes)
{
	uint64_t period_bytes = trim_share_bytes(shared) / TRIMS_PER_SHARE;
	LOCKED(&shared->lock);
	struct group *group = &shared->groups[folder % shared->group_count];
	group->written_bytes += local_disk_bytes(MIN(bytes, period_bytes));
	if (group->written_bytes < period_bytes)
		return;
	group->written_bytes -= period_bytes;
	group->again = group->trimming;
	if (!group->trimming)
		pool_submit(shared->trim_pool, URGENCY_DEMAND, trim_run, group);
	group->trimming = true;
}
