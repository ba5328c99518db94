#include "connection.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/scope.h"
#include "base/text.h"
#include "engine/control.h"
#include "engine/inquiry.h"
#include "fs/protocol.h"
#include "notifier.h"
#include "pass.h"
#include "stop.h"

#include <poll.h>
#include <sys/socket.h>

#define REPORT_NS (100 * NS_PER_MS)

struct connection {
	struct rpc rpc;
	struct filesystem *fs;
	int fd;
	int64_t reported_ns;
};

static json_t *connection_text(const char *bytes)
{
	g_autofree char *text = text_escape(bytes);
	return json_string(text);
}

/* Takes `value`. */
static void connection_send(struct connection *connection, const char *kind, json_t *value, int flags)
{
	g_autoptr(json_t) message = json_pack("{so}", kind, value);
	g_autofree char *text = json_dumps(message, JSON_COMPACT);
	if (text)
		send(connection->fd, text, strlen(text), MSG_NOSIGNAL | flags);
}

static json_t *connection_describe(const struct progress *progress, const char *note)
{
	json_t *counts = json_pack(
		"{sI,sI,sI,sI,sI,sI,sI}", "files", (json_int_t)progress->files, "bytes",
		(json_int_t)progress->bytes, "total_files", (json_int_t)progress->total_files, "total_bytes",
		(json_int_t)progress->total_bytes, "added", (json_int_t)progress->added, "changed",
		(json_int_t)progress->changed, "removed", (json_int_t)progress->removed);
	if (progress->note.text[0])
		json_object_set_new(counts, "note", connection_text(note));
	return counts;
}

static bool connection_report(struct progress *progress)
{
	struct connection *connection = (struct connection *)progress;
	if (clock_steady_ns() - connection->reported_ns < REPORT_NS)
		return !engine_is_stopping(connection->rpc.engine);
	struct pollfd state = {.fd = connection->fd, .events = POLLRDHUP};
	if (poll(&state, 1, 0) > 0)
		return false;
	connection->reported_ns = clock_steady_ns();
	/* The cause of an outage may name anyone's file. */
	const char *note = progress->user ? PROGRESS_OUTAGE : progress->note.text;
	connection_send(connection, "progress", connection_describe(progress, note), MSG_DONTWAIT);
	return true;
}

static void connection_emit_trace(struct progress *progress, const void *data, size_t bytes)
{
	G_STATIC_ASSERT(RPC_TRACE_BYTES * 3 / 2 < PROTOCOL_MESSAGE_BYTES);
	g_autofree char *text = g_base64_encode(data, bytes);
	connection_send((struct connection *)progress, "trace", json_string(text), 0);
}

static void connection_found(struct progress *progress, const json_t *finding)
{
	connection_send((struct connection *)progress, "finding", json_deep_copy(finding), 0);
}

static int connection_run(struct connection *connection)
{
	struct rpc *rpc = &connection->rpc;
	const char *name = json_string_value(json_object_get(rpc->request, "order"));
	const json_t *inodes = json_object_get(rpc->request, "inodes");
	const json_t *passes = json_object_get(rpc->request, "passes");
	const struct caller *user = rpc->progress.user;
	if (!name || json_array_size(inodes) > PROTOCOL_INODES_MAX)
		return error_set(&rpc->err, -EINVAL,
				 "an order is one JSON object of at most %d bytes and %d inodes",
				 PROTOCOL_MESSAGE_BYTES, PROTOCOL_INODES_MAX);
	for (size_t i = 0; i < json_array_size(inodes); i++) {
		uint64_t ino = (uint64_t)json_integer_value(json_array_get(inodes, i));
		if (user && json_integer_value(json_array_get(passes, i)) != pass_for(user->uid, ino))
			return error_set(&rpc->err, -EACCES,
					 "an inode came without its pass; name it by its path");
		g_array_append_val(rpc->inodes, ino);
	}
	unsigned paths_max = user ? PROTOCOL_USER_LIST_MAX : PROTOCOL_LIST_MAX;
	if (rpc->inodes->len > paths_max)
		return error_set(&rpc->err, -E2BIG, "an order takes at most %u paths; name directories",
				 paths_max);
	if (rpc_flag(rpc, "more"))
		return 0;
	int r = engine_run_command(rpc, name);
	int drained = rpc->awaits_kernel ? notifier_drain(connection->fs, &rpc->progress) : 0;
	return r < 0 ? r : drained;
}

void connection_serve(struct filesystem *fs, int client, const struct caller *user)
{
	g_autofree char *message = g_malloc(PROTOCOL_MESSAGE_BYTES);
	g_autoptr(GArray) inodes = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	for (ssize_t bytes; (bytes = recv(client, message, PROTOCOL_MESSAGE_BYTES, MSG_TRUNC)) > 0;) {
		g_autoptr(json_t) request =
			bytes > PROTOCOL_MESSAGE_BYTES ? NULL : json_loadb(message, (size_t)bytes, 0, NULL);
		if (!user && g_strcmp0(json_string_value(json_object_get(request, "order")), "stop") == 0) {
			stop_serve(fs->stop, client, !json_is_false(json_object_get(request, "flush")));
			return;
		}
		g_autoptr(json_t) rows = json_array();
		struct connection connection = {
			{{.report = connection_report, .found = connection_found, .user = user},
			 fs->engine,
			 fs->mountpoint,
			 request,
			 inodes,
			 connection_emit_trace,
			 rows},
			fs,
			client};
		int r = connection_run(&connection);
		if (r < 0 || !rpc_flag(&connection.rpc, "more"))
			g_array_set_size(inodes, 0);
		for (size_t i = 0; r == 0 && i < json_array_size(rows); i++)
			connection_send(&connection, "row", json_incref(json_array_get(rows, i)), 0);
		if (r < 0 && engine_is_stopping(fs->engine))
			return; /* The client says that the daemon went away. */
		if (r < 0)
			connection_send(&connection, "error",
					connection_text(connection.rpc.err.text[0] ? connection.rpc.err.text
										   : g_strerror(-r)),
					0);
		else
			connection_send(&connection, "done",
					connection_describe(&connection.rpc.progress,
							    connection.rpc.progress.note.text),
					0);
	}
}
