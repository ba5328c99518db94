#include "waits.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"
#include "proc.h"

#include <sys/types.h>

#define JOBS_MAX 32
#define SHOWN_NS (600 * NS_PER_S)
#define CALLERS 256
/* For how long a thread's id is taken to mean the same job. */
#define CALLER_NS (2 * NS_PER_S)
/* From 26.05 on, Slurm names a job's cgroup after its SLUID instead of its number. */
#define MANAGED \
	"(?|/job_(?<slurm>\\d{1,20})\\b|slurmstepd\\.scope/(?<slurm>s[0-9A-Z]{13})\\b)" \
	"|pod(?<pod>[0-9a-f_-]{36})|(?:docker|libpod)[-/](?<container>[0-9a-f]{12})"

struct identity {
	uint32_t uid;
	char job[48], command[16];
};

struct waiting {
	struct identity who;
	unsigned parked;
	uint64_t count;
	int64_t waited_ns, changed_ns;
};

struct known_thread {
	uint32_t thread;
	int64_t found_ns;
	struct identity who;
};

struct waits {
	pthread_mutex_t lock;
	GRegex *managed;
	char *own_job; /* Or NULL. To a mount inside a container, that container is not one job. */
	struct waiting all, others, jobs[JOBS_MAX];
	struct known_thread callers[CALLERS];
};

/* NULL unless a scheduler or a container runtime made the thread's cgroup. */
static char *waits_managed_job(const struct waits *waits, uint32_t thread)
{
	g_autofree char *cgroups = proc_read(thread, "cgroup");
	g_autoptr(GMatchInfo) match = NULL;
	if (!g_regex_match(waits->managed, cgroups, 0, &match))
		return NULL;
	for (const char *const *kind = (const char *const[]){"slurm", "pod", "container", NULL}; *kind;
	     kind++) {
		g_autofree char *id = g_match_info_fetch_named(match, *kind);
		if (id && *id) /* systemd writes a pod's dashes as underscores. */
			return g_strconcat(*kind, "-", g_strdelimit(id, "_", '-'), NULL);
	}
	return NULL;
}

struct waits *waits_new(void)
{
	struct waits *waits = g_new0(struct waits, 1);
	pthread_mutex_init(&waits->lock, NULL);
	waits->managed = g_regex_new(MANAGED, G_REGEX_RAW, 0, NULL);
	waits->own_job = waits_managed_job(waits, (uint32_t)getpid());
	return waits;
}

void waits_free(struct waits *waits)
{
	g_regex_unref(waits->managed);
	g_free(waits->own_job);
	g_free(waits);
}

/* torchrun gives each rank a process group of its own, so a rank counts with the launcher's group. The
 * launcher is known by name, as the children of other programs, such as a notebook server, are separate jobs.
 */
static pid_t waits_job_group(pid_t group)
{
	static const char *const launchers[] = {"pt_elastic", "torchrun", "accelerate", NULL};
	uint32_t parent = proc_parent((uint32_t)group);
	g_autofree char *command = proc_read(parent, "comm");
	pid_t launcher_group = g_strv_contains(launchers, g_strchomp(command)) ? getpgid((pid_t)parent) : -1;
	return launcher_group > 0 ? launcher_group : group;
}

/* Reads nothing that needs a lock which the thread, asleep in a page fault or an exec, could be holding. */
static struct identity waits_identify(const struct waits *waits, uint32_t thread, uint32_t uid)
{
	struct identity who = {uid, "unknown", ""};
	pid_t group = thread ? getpgid((pid_t)thread) : -1; /* A thread outside our pid namespace is 0. */
	if (group < 0)
		return who;
	g_autofree char *managed = waits_managed_job(waits, thread);
	if (managed && g_strcmp0(managed, waits->own_job) != 0)
		g_strlcpy(who.job, managed, sizeof(who.job));
	else
		g_snprintf(who.job, sizeof(who.job), "pgid-%d", waits_job_group(group));
	g_autofree char *command = proc_read(thread, "comm");
	g_strlcpy(who.command, g_strchomp(command), sizeof(who.command));
	return who;
}

static int64_t waiting_total_ns(const struct waiting *waiting, int64_t now_ns)
{
	return waiting->waited_ns + (waiting->parked ? now_ns - waiting->changed_ns : 0);
}

static void waiting_change(struct waiting *waiting, bool begins, int64_t now_ns)
{
	waiting->waited_ns = waiting_total_ns(waiting, now_ns);
	waiting->changed_ns = now_ns;
	waiting->parked = begins ? waiting->parked + 1 : waiting->parked - 1;
	waiting->count += begins;
}

/* A new job replaces the one that has gone longest without waiting. */
static struct waiting *waits_find_job(struct waits *waits, const struct identity *who)
{
	struct waiting *oldest = NULL;
	for (struct waiting *job = waits->jobs; job < waits->jobs + JOBS_MAX; job++) {
		if (job->who.uid == who->uid && g_str_equal(job->who.job, who->job))
			return job;
		if (!job->parked && (!oldest || job->changed_ns < oldest->changed_ns))
			oldest = job;
	}
	if (!oldest)
		return &waits->others;
	*oldest = (struct waiting){*who};
	return oldest;
}

struct waiting *waits_begin(struct waits *waits, uint32_t thread, uint32_t uid)
{
	struct known_thread *caller = &waits->callers[thread % CALLERS];
	LOCKED(&waits->lock);
	int64_t now_ns = clock_steady_ns();
	if (caller->thread != thread || caller->who.uid != uid || now_ns - caller->found_ns > CALLER_NS) {
		pthread_mutex_unlock(&waits->lock);
		struct identity who = waits_identify(waits, thread, uid);
		pthread_mutex_lock(&waits->lock);
		now_ns = clock_steady_ns();
		*caller = (struct known_thread){thread, now_ns, who};
	}
	struct waiting *job = waits_find_job(waits, &caller->who);
	waiting_change(job, true, now_ns);
	waiting_change(&waits->all, true, now_ns);
	return job;
}

void waits_end(struct waits *waits, struct waiting *job)
{
	if (!job)
		return;
	LOCKED(&waits->lock);
	int64_t now_ns = clock_steady_ns();
	waiting_change(job, false, now_ns);
	waiting_change(&waits->all, false, now_ns);
}

static json_t *waiting_describe(const struct waiting *waiting, int64_t now_ns)
{
	return json_pack("{sI,sI,sf}", "waits", (json_int_t)waiting->count, "waiting",
			 (json_int_t)waiting->parked, "waited_s",
			 (double)waiting_total_ns(waiting, now_ns) / NS_PER_S);
}

void waits_describe(struct waits *waits, json_t *status, bool all, uint32_t uid)
{
	json_t *rows = json_array();
	LOCKED(&waits->lock);
	int64_t now_ns = clock_steady_ns();
	for (const struct waiting *job = waits->jobs; job < waits->jobs + JOBS_MAX; job++) {
		if (!job->count || (!job->parked && now_ns - job->changed_ns > SHOWN_NS) ||
		    (!all && job->who.uid != uid))
			continue;
		g_autofree char *command = text_escape(job->who.command);
		json_t *row = json_pack("{ss,ss,sI}", "name", job->who.job, "command", command, "uid",
					(json_int_t)job->who.uid);
		json_object_update_new(row, waiting_describe(job, now_ns));
		json_array_append_new(rows, row);
	}
	json_object_set_new(status, "cold_wait", waiting_describe(&waits->all, now_ns));
	json_object_set_new(status, "jobs", rows);
}
