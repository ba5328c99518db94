#include "job.h"

#include "../command.h"

#include <grp.h>
#include <pwd.h>
#include <stdint.h>
#include <sys/wait.h>

#define EXIT_NOT_RUN 127
#define EXIT_SIGNALLED 128

struct job {
	const sigset_t *mask;
	char **environment;
	uid_t uid; /* 0 to stay who we are. */
	gid_t gid, *groups;
	int group_count;
};

static void job_clear(struct job *job)
{
	g_strfreev(job->environment);
	g_free(job->groups);
}

static bool job_read_id(const char *variable, guint64 *ret)
{
	return g_getenv(variable) &&
	       g_ascii_string_to_unsigned(g_getenv(variable), 10, 0, UINT32_MAX - 1, ret, NULL);
}

/* False if sudo's variables make no sense. */
static bool job_find_caller(struct job *job)
{
	guint64 uid, gid;
	if (geteuid() != 0 || !g_getenv("SUDO_UID"))
		return true;
	if (!job_read_id("SUDO_UID", &uid) || !job_read_id("SUDO_GID", &gid))
		return false;
	job->uid = (uid_t)uid;
	job->gid = (gid_t)gid;
	const struct passwd *account = uid ? getpwuid(job->uid) : NULL;
	if (!account)
		return true;
	job->environment = g_environ_setenv(job->environment, "HOME", account->pw_dir, TRUE);
	job->environment = g_environ_setenv(job->environment, "USER", account->pw_name, TRUE);
	job->environment = g_environ_setenv(job->environment, "LOGNAME", account->pw_name, TRUE);
	while (getgrouplist(account->pw_name, job->gid, job->groups, &job->group_count) < 0)
		job->groups = g_renew(gid_t, job->groups, job->group_count);
	return true;
}

/* Runs between fork and exec. */
static void job_prepare(void *arg)
{
	static const char refusal[] = "tierfs: cannot become the user who ran sudo; run this without sudo\n";
	const struct job *job = arg;
	sigprocmask(SIG_SETMASK, job->mask, NULL);
	if (!job->uid || (setgroups((size_t)job->group_count, job->groups) == 0 && setgid(job->gid) == 0 &&
			  setuid(job->uid) == 0))
		return;
	(void)!write(STDERR_FILENO, refusal, sizeof(refusal) - 1);
	_exit(EXIT_NOT_RUN);
}

int job_run(char **command, const sigset_t *signals, const sigset_t *usual)
{
	AUTO(job_clear) struct job job = {usual, g_get_environ()};
	if (!job_find_caller(&job)) {
		command_say("SUDO_UID and SUDO_GID name no user; unset them to run %s as root", command[0]);
		return EXIT_NOT_RUN;
	}
	if (job.uid)
		command_say("running %s as uid %u, who ran sudo", command[0], job.uid);
	GPid child;
	g_autoptr(GError) failure = NULL;
	if (!g_spawn_async(NULL, command, job.environment,
			   G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_LEAVE_DESCRIPTORS_OPEN |
				   G_SPAWN_CHILD_INHERITS_STDIN,
			   job_prepare, &job, &child, &failure)) {
		command_say("cannot run %s: %s", command[0], failure->message);
		return EXIT_NOT_RUN;
	}
	int status = 0;
	for (siginfo_t sent; waitpid(child, &status, WNOHANG) == 0;)
		if (sigwaitinfo(signals, &sent) > 0 &&
		    sent.si_code <= SI_USER) /* The terminal's reach it anyway. */
			kill(child, sent.si_signo);
	return WIFSIGNALED(status) ? EXIT_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}
