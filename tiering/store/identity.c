#include "identity.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/openat2.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define GROUPS_MAX 256
#define PASSWD_BYTES 4096

enum identity {
	IDENTITY_NONE,
	IDENTITY_OURS,
	IDENTITY_ACTOR,
	/* A server takes either the groups that it is sent, or its own list and the first that it is sent. */
	IDENTITY_ACTOR_IN_GROUPS,
	IDENTITY_OWNER,
	IDENTITY_OWNER_IF_PRIVATE,
};

static const enum identity orders[][5] = {
	[IDENTITIES_OWNER] = {IDENTITY_OURS, IDENTITY_OWNER},
	[IDENTITIES_CHANGE] = {IDENTITY_OURS, IDENTITY_ACTOR, IDENTITY_OWNER, IDENTITY_ACTOR_IN_GROUPS},
	[IDENTITIES_CREATE] = {IDENTITY_ACTOR, IDENTITY_ACTOR_IN_GROUPS, IDENTITY_OURS,
			       IDENTITY_OWNER_IF_PRIVATE},
};

static _Thread_local struct actor actor;

static gid_t *own_groups;
static int own_group_count;

struct actor actor_begin(const struct attributes *attributes, bool is_private)
{
	struct actor earlier = actor;
	actor = (struct actor){true, attributes->uid, attributes->gid, is_private};
	return earlier;
}

void actor_end(const struct actor *earlier)
{
	actor = *earlier;
}

static void identity_note_own_groups(void)
{
	int count = MAX(getgroups(0, NULL), 0);
	own_groups = g_new(gid_t, count + 1);
	count = getgroups(count, own_groups);
	own_group_count = MAX(count, 0);
}

/* libc's setgroups() would change every thread. */
static void identity_set(uid_t uid, gid_t gid, const gid_t *groups, int count)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, identity_note_own_groups);
	syscall(SYS_setgroups, count, groups);
	setfsgid(gid);
	setfsuid(uid);
}

static void identity_set_actor_in_groups(gid_t gid)
{
	struct passwd user, *found = NULL;
	char strings[PASSWD_BYTES];
	gid_t groups[GROUPS_MAX];
	int count = GROUPS_MAX;
	getpwuid_r(actor.uid, &user, strings, sizeof(strings), &found);
	if (found)
		getgrouplist(found->pw_name, actor.gid, groups, &count);
	identity_set(actor.uid, gid, groups, found ? MIN(count, GROUPS_MAX) : 0);
}

/* False if there is no such identity. */
static bool identity_take(enum identity identity, int fd)
{
	bool as_actor = identity == IDENTITY_ACTOR || identity == IDENTITY_ACTOR_IN_GROUPS;
	struct stat st;
	if ((as_actor && !actor.known) || (identity == IDENTITY_OWNER_IF_PRIVATE && !actor.is_private) ||
	    geteuid() != 0 || fstat(fd, &st) < 0)
		return false;
	if (identity == IDENTITY_ACTOR)
		identity_set(actor.uid, actor.gid, &st.st_gid, 1);
	else if (identity == IDENTITY_ACTOR_IN_GROUPS)
		identity_set_actor_in_groups(st.st_gid);
	else
		identity_set(st.st_uid, st.st_gid, &actor.gid, actor.known);
	return true;
}

bool identity_next(struct identity_turns *turns, int result)
{
	if (turns->switched)
		identity_set(geteuid(), getegid(), own_groups, own_group_count);
	turns->switched = false;
	for (enum identity identity;
	     (result == -EACCES || result == -EPERM) && (identity = orders[turns->order][turns->taken++]);)
		if (identity == IDENTITY_OURS || (turns->switched = identity_take(identity, turns->fd)))
			return true;
	if (result < 0)
		errno = -result;
	return false;
}

static int open_resolving(int fd, const char *path, int flags, uint64_t resolve)
{
	struct open_how how = {.flags = flags | O_CLOEXEC, .resolve = resolve};
	return (int)TEMP_FAILURE_RETRY(syscall(__NR_openat2, fd, path, &how, sizeof(how)));
}

int identity_open(int fd, const char *path, int flags, uint64_t resolve)
{
	int opened = open_resolving(fd, *path ? path : ".", flags, resolve);
	if (opened >= 0 || errno != EACCES || geteuid() != 0)
		return opened < 0 ? -errno : opened;

	AUTO_CLOSE int step_fd = fd == AT_FDCWD ? open(*path == '/' ? "/" : ".", O_PATH | O_CLOEXEC)
						: fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (step_fd < 0)
		return -errno;
	g_auto(GStrv) names = g_strsplit(path, "/", 0);
	for (char **name = names; *name; name++) {
		if (!**name)
			continue;
		int next_fd = AS_OWNER(step_fd, open_resolving(step_fd, *name, O_PATH, resolve));
		TRY(next_fd);
		close(step_fd);
		step_fd = next_fd;
	}
	/* Its owner may have no right to enter its directory. */
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", step_fd);
	return AS_OWNER(step_fd, open(link, flags | O_CLOEXEC));
}
