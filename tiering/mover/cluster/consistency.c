#include "mover/cluster/consistency.h"

#include "mover/health.h"
#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"
#include "mover/namespace/outside.h"
#include "mover/placement/rulebook.h"

#define RELEASE_POLL_US 500

/* A job that somebody waits for, for no longer than an outage is waited out. */
struct errand {
	struct progress progress;
	struct tiers *tiers;
	int64_t reached_ns;
	struct error outage;
};

bool consistency_in_use(struct tiers *tiers)
{
	return rulebook_gives(tiers, RULE_BIT(RULE_CONSISTENCY));
}

enum sharing consistency_of(struct tiers *tiers, const char *key)
{
	if (!consistency_in_use(tiers))
		return SHARING_NONE;
	POLICY(policy, tiers);
	bool directory = key_is_directory(key);
	struct ruling ruling = directory ? rules_apply_to_tree(policy->rules, key)
					 : rules_apply(policy->rules, &(struct rule_subject){key});
	if (ruling.settings.consistency == CONSISTENCY_SHARED)
		return SHARING_FULL;
	for (unsigned i = ruling.from[RULE_CONSISTENCY] + 1; directory && i < policy->config->rule_count; i++)
		if (policy->config->rules[i]->settings.consistency == CONSISTENCY_SHARED &&
		    rules_may_match_below(policy->rules, i, key))
			return SHARING_BELOW;
	return SHARING_NONE;
}

enum sharing consistency_of_name(struct tiers *tiers, const char *key)
{
	g_autofree char *twin = key_twin(key);
	enum sharing own = consistency_of(tiers, key), other = consistency_of(tiers, twin);
	return MAX(own, other);
}

static bool errand_go_on(struct progress *progress)
{
	struct errand *errand = (struct errand *)progress;
	if (!health_is_failing(errand->tiers, TIER_COLD, &errand->outage))
		errand->reached_ns = clock_steady_ns();
	return clock_steady_ns() - errand->reached_ns <= errand->tiers->config->cold.outage_ns;
}

static int consistency_flush(struct tiers *tiers, const char *key, struct error *err)
{
	struct errand errand = {{.report = errand_go_on}, tiers, clock_steady_ns()};
	int r = writeback_flush(tiers, key, &errand.progress, err);
	if (r == -ECANCELED && !tiers->stopping)
		return error_set(err, -EIO, "%s is not in the cold tier yet, and stays queued: %s", key,
				 errand.outage.text);
	return r == 0 || r == -ECANCELED || r == -ENOSPC || r == -EDQUOT ? r : -EIO;
}

/* Whether a job is still writing it. The kernel tells of a close a moment after close() has returned. */
static bool consistency_is_written(struct tiers *tiers, const char *key)
{
	struct inode inode;
	if (names_resolve(tiers->index, key, &inode) < 0)
		return false;
	AUTO_FILE struct file *file = files_find(tiers, inode.ino);
	while (file && file->writers && clock_steady_ns() - file->closing_ns < RELEASE_GRACE_NS)
		g_usleep(RELEASE_POLL_US);
	return file && file->writers;
}

struct closed_search {
	struct tiers *tiers;
	GPtrArray *keys;
};

static bool consistency_note_closed(void *arg, const char *key, const struct queued *queued)
{
	struct closed_search *search = arg;
	if (!queued->attempts && !key_is_directory(key) && consistency_of(search->tiers, key))
		g_ptr_array_add(search->keys, g_strdup(key));
	return true;
}

/* A file that was published at its close stays queued until it is sealed. Until then it would pass for a
 * change of ours, and come back after another node had renamed it. */
static void consistency_finish_closed(struct tiers *tiers, const char *key)
{
	g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
	struct closed_search search = {tiers, keys};
	struct queued queued;
	if (key_is_directory(key))
		index_scan_queued(tiers->index, key, NULL, consistency_note_closed, &search);
	else if (index_get_queued(tiers->index, key, &queued) == 0)
		consistency_note_closed(&search, key, &queued);
	for (unsigned i = 0; i < keys->len; i++)
		if (!consistency_is_written(tiers, keys->pdata[i]))
			consistency_flush(tiers, keys->pdata[i], &(struct error){""});
}

static int consistency_check_once(struct tiers *tiers, const char *key, struct error *err)
{
	struct seen seen;
	struct queued queued;
	struct store_details details;
	if (key_is_directory(key) && index_get_seen(tiers->index, key, &seen) == 0) {
		int r = health_note_cold(
			tiers, tiers->store->ops->stat(tiers->store, key, &seen.object, &details, err), err);
		if (r != -ENOENT)
			return r;
	}
	consistency_finish_closed(tiers, key);
	/* While this node has a change of its own there, that stands. Write-back finds any conflict. */
	if (index_get_queued(tiers->index, key, &queued) != -ENOENT)
		return 0;
	return outside_check_in_turn(tiers, key, err);
}

static int consistency_check_key(struct tiers *tiers, const char *key, int64_t since_ns, struct error *err)
{
	enum sharing sharing = consistency_of(tiers, key);
	if (!sharing || strlen(key) >= KEY_BYTES || g_str_has_prefix(key, STORE_PRIVATE) ||
	    tiers->store->ops->accepts(tiers->store, key) < 0)
		return 0;
	int r;
	do
		r = consistency_check_once(tiers, key, err);
	while (sharing == SHARING_FULL && health_retry_cold(tiers, &r, since_ns, err));
	return r >= 0 || sharing == SHARING_BELOW ? 0 : r == -ECANCELED || r == -EACCES ? r : -EIO;
}

static int consistency_check_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	struct inode inode;
	g_autofree char *directory = key_twin(job->name);
	bool was_file = names_resolve(tiers->index, job->name, &inode) == 0;
	const char *first = was_file ? job->name : directory, *second = was_file ? directory : job->name;
	TRY(consistency_check_key(tiers, first, job->since_ns, err));
	if (names_resolve(tiers->index, first, &inode) == 0)
		return 0;
	return consistency_check_key(tiers, second, job->since_ns, err);
}

static int consistency_list_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	GQueue below = G_QUEUE_INIT;
	consistency_finish_closed(tiers, job->name);
	int r = refresh_directory(tiers, job->name, &below, &(struct progress){.report = progress_unwatched},
				  err);
	g_queue_clear_full(&below, g_free);
	return r;
}

static int consistency_list_tree_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	consistency_finish_closed(tiers, job->name);
	int r = refresh_run(tiers, job->name, &(struct progress){.report = progress_unwatched}, err);
	return r == 0 || r == -ECANCELED ? r : -EIO;
}

static int consistency_publish_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	return consistency_flush(tiers, job->name, err);
}

static int consistency_await(struct tiers *tiers, enum sharing sharing, job_fn *run, const char *key,
			     struct waiter *waiter, enum wait_reason step)
{
	static atomic_uint_fast64_t jobs;
	if (!sharing || waiter->waited & step ||
	    (sharing == SHARING_BELOW && health_is_failing(tiers, TIER_COLD, NULL)))
		return 0;
	/* Long uploads must leave threads for lookups. */
	enum priority priority = run == consistency_publish_job ? PRIORITY_PREFETCH : PRIORITY_DEMAND;
	return job_await(tiers, &(struct job){run, ++jobs, key, tiers->cluster_pool, priority}, waiter, step);
}

int consistency_check(struct tiers *tiers, const char *key, struct waiter *waiter)
{
	struct inode inode;
	bool is_file = names_resolve(tiers->index, key, &inode) == 0;
	return consistency_await(tiers,
				 is_file ? consistency_of(tiers, key) : consistency_of_name(tiers, key),
				 consistency_check_job, key, waiter, WAIT_CHECK);
}

int consistency_relist(struct tiers *tiers, const char *key, bool deep, struct waiter *waiter,
		       enum wait_reason step)
{
	return consistency_await(tiers, consistency_of(tiers, key),
				 deep ? consistency_list_tree_job : consistency_list_job, key, waiter, step);
}

int consistency_publish(struct tiers *tiers, const char *key, struct waiter *waiter, enum wait_reason step)
{
	return consistency_await(tiers, consistency_of(tiers, key), consistency_publish_job, key, waiter,
				 step);
}
