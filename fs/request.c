#include "request.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/scope.h"
#include "controlfile.h"
#include "engine/inquiry.h"
#include "engine/io.h"
#include "planfile.h"
#include "proc.h"
#include "pseudofile.h"
#include "resend.h"
#include "waits.h"

#include <semaphore.h>
#include <signal.h>

/* A caller that handles its signal may be about to save its work, so only a long wait is cut short. */
#define PATIENCE_NS (5 * NS_PER_S)
#define BRIEF_NS (200 * NS_PER_MS)
/* How long an INTERRUPT is kept for a request that is not parked: it may yet be, or it has its reply. */
#define INTERRUPT_KEPT_NS (30 * NS_PER_S)

struct requests {
	pthread_mutex_t lock;
	pthread_cond_t quiet;
	GQueue parked;
	unsigned resuming;
	bool stopped;
	GHashTable *interrupts; /* A set of struct interrupt, found by `unique`. */
};

struct interrupt {
	uint64_t unique;
	int64_t seen_ns;
};

struct parked {
	struct ticket ticket;
	struct filesystem *fs;
	sem_t left; /* Posted once the thread that parked it has finished with it. */
	int64_t since_ns;
	unsigned waited;
	uint64_t changed_ino;
	int change_slot;
	GList link;
	bool interrupted;
	struct waiting *job; /* NULL unless it waits for the cold tier. */
	struct fuse_in_header *header;
};

static _Thread_local struct request *current;

struct request *request_of(fuse_req_t req)
{
	current->req = req;
	return current;
}

/* Returns the errno to reply with, or 0 if the next worker should have the request instead. */
static int request_failure(const struct request *request, int result, const char *text)
{
	struct engine *engine = request->fs->engine;
	if (result == -ECANCELED && engine_is_stopping(engine))
		return 0;
	/* A write's bytes are in the page cache before it is sent, and some kernels leave them there (I5). */
	if (request->header->opcode == FUSE_WRITE)
		engine_drop_pages(engine, request->header->nodeid);
	if (text && text[0])
		log_error("%s", text);
	/* ENOSYS would turn the operation off for the whole mount. */
	return result == -ENOSYS || result == -EHOSTUNREACH || result == -ECANCELED ? EIO : -result;
}

void request_end(fuse_req_t req, int result)
{
	if (result == REPLIED)
		return;
	int code =
		result < 0 && result != PARKED ? request_failure(current, result, current->call.err.text) : 0;
	if (code || result == 0)
		fuse_reply_err(req, code);
	else
		fuse_reply_none(req);
}

static void request_try(struct filesystem *fs, const struct fuse_in_header *header,
			const struct parked *before, int result, const struct error *err);

/* False if it is no longer ours to answer. */
static bool parked_take(struct parked *parked)
{
	struct requests *requests = parked->fs->requests;
	LOCKED(&requests->lock);
	if (parked->interrupted)
		return false;
	g_queue_unlink(&requests->parked, &parked->link);
	waits_end(parked->fs->waits, parked->job);
	requests->resuming += !requests->stopped;
	if (requests->stopped && !filesystem_resends(parked->fs))
		kernel_reply_error(parked->fs->device, parked->header->unique, -ECONNABORTED);
	return !requests->stopped;
}

/* Runs it on the waker's thread, which still holds what it was waiting for. */
static void parked_wake(struct ticket *ticket, int result, const struct error *err)
{
	g_autofree struct parked *parked = (struct parked *)ticket;
	struct requests *requests = parked->fs->requests;
	TEMP_FAILURE_RETRY(sem_wait(&parked->left));
	if (parked_take(parked)) {
		request_try(parked->fs, parked->header, parked, result, err);
		LOCKED(&requests->lock);
		if (!--requests->resuming && requests->stopped)
			pthread_cond_signal(&requests->quiet);
	}
	g_free(parked->header);
}

static struct ticket *request_park(struct waiter *waiter)
{
	struct request *request = (struct request *)waiter;
	request->parked = g_new(struct parked, 1);
	*request->parked = (struct parked){
		.ticket.wake = parked_wake,
		.fs = request->fs,
		.link.data = request->parked,
		.header = g_memdup2(request->header, request->header->len),
	};
	sem_init(&request->parked->left, 0, 0);
	return &request->parked->ticket;
}

static void request_identify(struct call *call, struct caller *ret)
{
	proc_identify(((struct request *)call)->header, ret);
}

static void request_expire(struct call *call, uint64_t ino)
{
	kernel_expire(((struct request *)call)->fs->device, ino);
}

static void request_dispatch(struct filesystem *fs, const struct fuse_in_header *header)
{
	/* The libfuse of most distributions knows no TMPFILE. */
	g_autofree struct fuse_in_header *create =
		header->opcode == KERNEL_TMPFILE ? g_memdup2(header, header->len) : NULL;
	if (create)
		create->opcode = FUSE_CREATE;
	fuse_session_process_buf(fs->session, &(struct fuse_buf){.size = header->len,
								 .mem = create ? create : (void *)header});
}

/* `before` is how it was last parked, or NULL; `result` is how that wait ended. */
static void request_try(struct filesystem *fs, const struct fuse_in_header *header,
			const struct parked *before, int result, const struct error *err)
{
	struct request request; /* Not cleared as a whole: the message is large. */
	request.call.waiter = (struct waiter){request_park, before ? before->waited : 0};
	request.fs = fs;
	request.call.engine = fs->engine;
	request.call.uid = header->uid;
	request.call.gid = header->gid;
	request.call.thread = header->pid;
	request.call.checks_acls = fs->memory->checks_acls;
	request.call.identify = request_identify;
	request.call.expire = request_expire;
	request.call.issue_receipt = resend_issue_receipt;
	request.header = header;
	request.call.changed_ino = before ? before->changed_ino : 0;
	request.change_slot = before ? before->change_slot : -1;
	request.parked = NULL;
	request.call.err.text[0] = '\0';
	if (!before && header->unique & KERNEL_RESENT)
		resend_recall(&request);

	/* The live file that a version was sharing has changed outside; its bytes may have been kept. */
	if (result == -ESTALE && ino_is_version(header->nodeid) &&
	    !(request.call.waiter.waited & WAIT_STALE)) {
		request.call.waiter.waited |= WAIT_STALE;
		result = 0;
	}

	current = &request;
	if (header->nodeid & PLANFILE_BIT) {
		pseudofile_end(&request, planfile_run(&request));
	} else if (header->nodeid & CONTROLFILE_BIT) {
		pseudofile_end(&request, controlfile_run(&request));
	} else if (result == 0) {
		request_dispatch(fs, header);
	} else {
		int code = request_failure(&request, result, err ? err->text : NULL);
		if (code)
			kernel_reply_error(fs->device, header->unique, -code);
	}
	current = NULL;

	struct parked *parked = request.parked;
	if (!parked) {
		resend_forget(&request);
		return;
	}
	parked->since_ns = before ? before->since_ns : clock_steady_ns();
	parked->waited = request.call.waiter.waited;
	parked->changed_ino = request.call.changed_ino;
	parked->change_slot = request.change_slot;
	if (parked->waited & ~(unsigned)(WAIT_ROOM | WAIT_DISK))
		parked->job = waits_begin(fs->waits, header->pid, header->uid);
	{
		LOCKED(&fs->requests->lock);
		g_queue_push_tail_link(&fs->requests->parked, &parked->link);
	}
	sem_post(&parked->left);
}

static void requests_note_interrupt(struct requests *requests, const struct fuse_interrupt_in *body)
{
	const struct interrupt interrupt = {body->unique, clock_steady_ns()};
	LOCKED(&requests->lock);
	g_hash_table_add(requests->interrupts, g_memdup2(&interrupt, sizeof(interrupt)));
}

void request_run(struct filesystem *fs, const struct fuse_in_header *header)
{
	if (header->opcode == FUSE_INTERRUPT)
		requests_note_interrupt(fs->requests, (const struct fuse_interrupt_in *)(header + 1));
	else
		request_try(fs, header, NULL, 0, NULL);
}

static gboolean interrupt_is_old(void *interrupt, void *value, void *now_ns)
{
	return *(int64_t *)now_ns - ((struct interrupt *)interrupt)->seen_ns > INTERRUPT_KEPT_NS;
}

/* INTERRUPT comes once, for any signal at all, so the caller's own signals are a better guide. But a caller
 * outside our pid namespace has pid 0. Its signal is unknown, and counts as one that asks it to stop. */
void requests_interrupt(struct filesystem *fs)
{
	const uint64_t asking =
		SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGQUIT);
	bool outage = engine_cold_is_failing(fs->engine);
	int64_t now_ns = clock_steady_ns();
	uint32_t thread = 0;
	uint64_t pending = 0;

	LOCKED(&fs->requests->lock);
	for (GList *link = fs->requests->parked.head, *next; link; link = next) {
		struct parked *parked = link->data;
		next = link->next;
		struct interrupt *interrupt =
			g_hash_table_lookup(fs->requests->interrupts, &parked->header->unique);
		if (interrupt)
			interrupt->seen_ns = now_ns;
		if (now_ns - parked->since_ns < BRIEF_NS || parked->changed_ino)
			continue;
		if (!parked->header->pid)
			pending = interrupt ? asking : 0;
		else if (thread != parked->header->pid)
			pending = proc_pending_signals(parked->header->pid);
		thread = parked->header->pid;
		bool long_wait = outage || now_ns - parked->since_ns > PATIENCE_NS;
		if (pending & (SIGNAL_BIT(SIGKILL) | (long_wait ? asking : 0))) {
			kernel_reply_error(fs->device, parked->header->unique, -EINTR);
			parked->interrupted = true;
			waits_end(fs->waits, parked->job);
			g_queue_unlink(&fs->requests->parked, link);
		}
	}
	g_hash_table_foreach_remove(fs->requests->interrupts, interrupt_is_old, &now_ns);
}

void requests_open(struct filesystem *fs)
{
	fs->requests = g_new(struct requests, 1);
	*fs->requests = (struct requests){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
	fs->requests->interrupts = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
}

void requests_finish(struct filesystem *fs)
{
	struct requests *requests = fs->requests;
	int64_t until_ns = clock_steady_ns() + fs->config->stall_ns;
	LOCKED(&requests->lock);
	while ((requests->parked.length || requests->resuming) && clock_steady_ns() < until_ns)
		clock_wait(&requests->quiet, &requests->lock, 10 * NS_PER_MS);
}

void requests_stop(struct filesystem *fs)
{
	LOCKED(&fs->requests->lock);
	fs->requests->stopped = true;
	while (fs->requests->resuming)
		pthread_cond_wait(&fs->requests->quiet, &fs->requests->lock);
}

void requests_close(struct filesystem *fs)
{
	g_hash_table_unref(fs->requests->interrupts);
	g_clear_pointer(&fs->requests, g_free);
}
