#include "stop.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/scope.h"
#include "base/text.h"
#include "engine/inquiry.h"
#include "engine/mount.h"
#include "request.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>

#define REPORT_NS (100 * NS_PER_MS)

struct stop {
	struct progress progress;
	struct filesystem *fs;
	/* These are the main thread's. */
	int64_t reported_ns;
	bool skipped, serving;
	int result;
	struct error err;

	pthread_mutex_t lock;
	GSList *clients; /* Of descriptors. */
	unsigned skippers;
};

static void stop_send(int client, const char *text)
{
	send(client, text, strlen(text), MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* Takes `value`. */
static void stop_tell(struct stop *stop, const char *kind, json_t *value)
{
	g_autoptr(json_t) message = json_pack("{so}", kind, value);
	g_autofree char *text = json_dumps(message, JSON_COMPACT);
	LOCKED(&stop->lock);
	for (GSList *each = stop->clients; each && text; each = each->next)
		stop_send(GPOINTER_TO_INT(each->data), text);
}

static json_t *stop_describe(const struct progress *progress)
{
	g_autofree char *note = text_escape(progress->note.text);
	return json_pack("{sI,sI,sI,sI,ss}", "files", (json_int_t)progress->files, "bytes",
			 (json_int_t)progress->bytes, "total_files", (json_int_t)progress->total_files,
			 "total_bytes", (json_int_t)progress->total_bytes, "note", note);
}

static bool stop_is_skipped(struct stop *stop)
{
	sigset_t pending;
	sigpending(&pending);
	LOCKED(&stop->lock);
	return stop->skipped |= stop->skippers || sigismember(&pending, SIGQUIT);
}

static bool stop_report(struct progress *progress)
{
	struct stop *stop = (struct stop *)progress;
	if (clock_steady_ns() - stop->reported_ns < REPORT_NS)
		return true;
	stop->reported_ns = clock_steady_ns();
	stop->fs->memory->heartbeat++; /* The engine gives up by itself. */
	if (stop->serving)
		requests_interrupt(stop->fs);
	stop_tell(stop, "progress", stop_describe(progress));
	return !stop_is_skipped(stop);
}

struct stop *stop_new(struct filesystem *fs)
{
	struct stop *stop = g_new(struct stop, 1);
	*stop = (struct stop){{.report = stop_report}, fs, .lock = PTHREAD_MUTEX_INITIALIZER};
	return stop;
}

void stop_free(struct stop *stop)
{
	g_free(stop);
}

void stop_serve(struct stop *stop, int client, bool flush)
{
	{
		LOCKED(&stop->lock);
		stop->clients = g_slist_prepend(stop->clients, GINT_TO_POINTER(client));
		stop->skippers += !flush;
		stop_send(client, "{\"progress\":{}}");
	}
	TEMP_FAILURE_RETRY(recv(client, &(char){0}, 1, 0));
	LOCKED(&stop->lock);
	stop->clients = g_slist_remove(stop->clients, GINT_TO_POINTER(client));
	stop->skippers -= !flush;
}

void stop_skip(struct stop *stop)
{
	stop->skipped = true;
}

static void stop_flush(struct stop *stop, bool serving)
{
	stop->serving = serving;
	stop->progress = (struct progress){.report = stop_report};
	stop->result = stop_is_skipped(stop)
			       ? -ECANCELED
			       : engine_drain(stop->fs->engine, !serving, &stop->progress, &stop->err);
}

void stop_flush_closed(struct stop *stop)
{
	stop_flush(stop, true);
}

static void stop_log_skipped(struct stop *stop)
{
	g_autoptr(json_t) status = engine_status(stop->fs->engine, false);
	long long changes = json_integer_value(json_object_get(status, "queued_changes"));
	long long files = json_integer_value(json_object_get(status, "unflushed_files"));
	if (changes)
		log_warning(
			"write-back was skipped, so the next mount has it to do; changes: %lld, unflushed "
			"files: %lld",
			changes, files);
}

bool stop_flush_rest(struct stop *stop)
{
	/* Even after a failure: what jobs have written since may have better luck. */
	stop_flush(stop, false);
	struct error *note = &stop->progress.note;
	note->text[0] = '\0';
	if (stop->result == -ECANCELED) {
		stop_log_skipped(stop);
	} else if (stop->result < 0) {
		g_autofree char *text = text_escape(stop->err.text);
		log_error("%s", stop->err.text);
		stop_tell(stop, "error", json_string(text));
		return false;
	} else if (stop->progress.scratch_files) {
		error_set(note, 0, "scratch files stay on flash only: %" PRIu64,
			  stop->progress.scratch_files);
	}
	stop_tell(stop, "done", stop_describe(&stop->progress));
	return true;
}
