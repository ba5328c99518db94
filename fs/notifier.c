#include "notifier.h"

#include "base/clock.h"
#include "base/scope.h"
#include "channel.h"
#include "engine/journal.h"

#include <linux/fuse.h>
#include <sys/socket.h>

#define EXPIRE_ONLY 1
#define PAUSE_NS (200 * NS_PER_MS)

struct notifier {
	GThread *thread;
	atomic_bool stopping;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	uint64_t asked, done; /* Counts of wake-ups. */
};

/* Drops a name from its directory, or with no name, an inode's attributes and pages. */
static bool notifier_send(void *arg, struct stale_entry stale)
{
	const struct filesystem *fs = arg;
	size_t name_bytes = strlen(stale.name);
	/* Dropping a directory's name would break getcwd() inside it. Before Linux 6.2, the flag is ignored.
	 */
	struct fuse_notify_inval_entry_out entry = {stale.ino, name_bytes,
						    stale.is_directory ? EXPIRE_ONLY : 0};
	struct fuse_notify_inval_inode_out inode = {.ino = stale.ino};
	struct fuse_out_header header = {.error = name_bytes ? FUSE_NOTIFY_INVAL_ENTRY
							     : FUSE_NOTIFY_INVAL_INODE};
	const struct iovec parts[] = {
		{&header, sizeof(header)},
		name_bytes ? (struct iovec){&entry, sizeof(entry)} : (struct iovec){&inode, sizeof(inode)},
		{(void *)stale.name, name_bytes ? name_bytes + 1 : 0},
	};
	header.len = parts[0].iov_len + parts[1].iov_len + parts[2].iov_len;
	/* The write fails if the kernel had nothing cached, which is as good. */
	if (channel_notify(CHANNEL_FD, parts, G_N_ELEMENTS(parts)) < 0)
		(void)!writev(fs->device, parts, G_N_ELEMENTS(parts));
	return !fs->notifier->stopping;
}

static void *notifier_run(void *arg)
{
	struct filesystem *fs = arg;
	struct notifier *notifier = fs->notifier;
	LOCKED(&notifier->lock);
	while (!notifier->stopping) {
		uint64_t asked = notifier->asked;
		if (asked == notifier->done) {
			pthread_cond_wait(&notifier->changed, &notifier->lock);
			continue;
		}
		pthread_mutex_unlock(&notifier->lock);
		engine_drain_stale(fs->engine, notifier_send, fs);
		pthread_mutex_lock(&notifier->lock);
		notifier->done = asked;
		pthread_cond_broadcast(&notifier->changed);
	}
	return NULL;
}

void notifier_wake(void *arg)
{
	struct notifier *notifier = ((struct filesystem *)arg)->notifier;
	LOCKED(&notifier->lock);
	notifier->asked++;
	pthread_cond_broadcast(&notifier->changed);
}

int notifier_drain(struct filesystem *fs, struct progress *progress)
{
	struct notifier *notifier = fs->notifier;
	LOCKED(&notifier->lock);
	for (uint64_t asked = notifier->asked; notifier->done < asked && !notifier->stopping;) {
		if (!progress->report(progress))
			return -ECANCELED;
		clock_wait(&notifier->changed, &notifier->lock, PAUSE_NS);
	}
	return notifier->stopping ? -ECANCELED : 0;
}

void notifier_open(struct filesystem *fs)
{
	fs->notifier = g_new(struct notifier, 1);
	*fs->notifier = (struct notifier){
		.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .asked = 1};
}

void notifier_start(struct filesystem *fs)
{
	fs->notifier->thread = g_thread_new("notify", notifier_run, fs);
}

void notifier_stop(struct filesystem *fs)
{
	fs->notifier->stopping = true;
	notifier_wake(fs);
	shutdown(CHANNEL_FD, SHUT_RD); /* Ends a wait for the supervisor. */
	g_thread_join(fs->notifier->thread);
}

void notifier_close(struct filesystem *fs)
{
	g_clear_pointer(&fs->notifier, g_free);
}
