#include "report.h"

#include "base/text.h"
#include "engine/state/claim.h"
#include "engine/state/flushes.h"
#include "engine/state/queue_state.h"
#include "engine/state/queued.h"

#define SHOWN_MAX 20

static const char *const remedies[] = {
	[FAILURE_NONE] = "wait for it, or remove it",
	[FAILURE_OUTAGE] = "bring the cold tier back",
	[FAILURE_OTHER] = "remove the cause and run 'tierfs flush'; or move or remove the file",
	[FAILURE_NO_ROOM] = "remove files that you can spare, or make the cold tier larger",
	[FAILURE_TOO_LARGE] = "split the file, or remove it",
	[FAILURE_REFUSED] =
		"move it to where you may write, or remove it; or get access and run 'tierfs flush'",
};

struct report report_begin(struct engine *engine)
{
	LOCKED(&engine->queue->lock);
	for (GList *each = engine->queue->flushes; each; each = each->next) {
		struct flush *flush = each->data;
		flush->watched = true;
		flush->busy = false;
		flush->found = 0;
	}
	return (struct report){engine, .failing = json_array(), .held = json_array()};
}

static void report_show(json_t *list, const char *key, const struct queued *cause, const char *holder_key)
{
	if (json_array_size(list) >= SHOWN_MAX)
		return;
	g_autofree char *path = text_escape(key);
	g_autofree char *detail = text_escape(holder_key ?: cause->failure);
	json_t *item = json_pack("{ss,ss,ss}", "path", path, holder_key ? "waits_for" : "error", detail,
				 "remedy", remedies[queued_failure(cause)]);
	if (!holder_key)
		json_object_set_new(item, "attempts", json_integer(cause->attempts));
	json_array_append_new(list, item);
}

static void report_tell_flush(struct flush *flush, const struct task *task, const struct holder *holder,
			      bool deferred, bool running)
{
	const struct queued *cause = holder ? &holder->queued : &task->queued;
	if (running || !queued_fails_flush(cause, flush->began_ns)) {
		flush->busy |= !deferred;
		return;
	}
	int code = cause->failure_code ? -(int)cause->failure_code : -EIO;
	const char *remedy = remedies[queued_failure(cause)];
	if (flush->found)
		return;
	if (holder)
		flush->found = error_set(&flush->err, code, "cannot flush %s, which waits for %s: %s; %s",
					 task->key, holder->key, cause->failure, remedy);
	else
		flush->found = error_set(&flush->err, code, "cannot flush %s: %s; %s", task->key,
					 cause->failure, remedy);
}

void report_key(struct report *report, const struct task *task, const struct holder *holder, bool deferred)
{
	struct queue *queue = report->engine->queue;
	if (!report->oldest_ns || task->queued.since_ns < report->oldest_ns)
		report->oldest_ns = task->queued.since_ns;
	if (holder) {
		report->held_count++;
		report_show(report->held, task->key, &holder->queued, holder->key);
	} else if (task->queued.attempts) {
		report->failing_count++;
		report_show(report->failing, task->key, &task->queued, NULL);
	}

	bool running = (holder || task->queued.attempts) &&
		       claim_is_held(report->engine, holder ? holder->key : task->key);
	LOCKED(&queue->lock);
	for (GList *each = queue->flushes; each; each = each->next) {
		struct flush *flush = each->data;
		bool covered = flush_covers(flush, task->key, &task->queued);
		if (!covered && !(flush->deferred && task->queued.forced))
			continue;
		if (((holder || deferred) && !flush->blocked) || (deferred && !flush->deferred)) {
			flush->blocked = flush->busy = true;
			flush->deferred |= deferred;
			queue_wake_by(queue, 0);
		}
		report_tell_flush(flush, task, holder, deferred, running);
	}
}

void report_end(struct report *report, bool unsettled)
{
	struct queue *queue = report->engine->queue;
	for (GList *each = queue->flushes; each; each = each->next) {
		struct flush *flush = each->data;
		if (flush->watched && flush->found && !flush->busy && !unsettled)
			flush->failure = flush->found;
	}
	queue->failing_count = report->failing_count;
	queue->held_count = report->held_count;
	json_decref(queue->failing);
	json_decref(queue->held);
	queue->failing = report->failing;
	queue->held = report->held;
}
