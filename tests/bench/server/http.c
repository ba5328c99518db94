#include "http.h"

#include <inttypes.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define SLICE_BYTES (512 << 10)
#define LINE_BYTES 16384
/* How far a connection that has fallen behind its rate may catch up. */
#define SLACK_US 10000

struct connection {
	int fd;
	FILE *in;
	struct link *link;
	int64_t due_us;
	char line[LINE_BYTES], slice[SLICE_BYTES];
};

/* Waits until the link has had time for so many bytes more. */
static void http_pace(struct connection *connection, uint64_t bytes)
{
	int64_t now_us = g_get_monotonic_time();
	connection->due_us = MAX(connection->due_us, now_us - SLACK_US);
	if (connection->link->bytes_per_us)
		connection->due_us += (int64_t)((double)bytes / connection->link->bytes_per_us);
	if (connection->due_us > now_us)
		g_usleep(connection->due_us - now_us);
}

static char *http_read_line(struct connection *connection)
{
	return fgets(connection->line, LINE_BYTES, connection->in) ? g_strchomp(connection->line) : NULL;
}

static bool http_read_bytes(struct connection *connection, struct object *body, uint64_t bytes)
{
	for (uint64_t at = bytes ? object_extend(body, bytes) : 0, step; bytes; at += step, bytes -= step) {
		step = MIN(bytes, SLICE_BYTES);
		if (fread(connection->slice, step, 1, connection->in) != 1 ||
		    pwrite(objects_fd, connection->slice, step, (off_t)at) != (ssize_t)step)
			return false;
		connection->link->bytes_up += step;
		http_pace(connection, step);
	}
	return true;
}

/* HTTP's chunks and those of `aws-chunked` have one form. */
static bool http_read_chunks(struct connection *connection, struct object *body)
{
	const char *line;
	for (uint64_t bytes; (line = http_read_line(connection)) && (bytes = strtoull(line, NULL, 16));)
		if (!http_read_bytes(connection, body, bytes) || !http_read_line(connection))
			return false;
	while (line && *line)
		line = http_read_line(connection);
	return line;
}

static void http_parse_target(struct request *request, const char *target)
{
	g_auto(GStrv) words = g_strsplit_set(target, "?&", -1);
	request->path = g_uri_unescape_string(words[0] ?: "", NULL);
	for (char **word = words + 1; words[0] && *word; word++) {
		char *value = strchrnul(g_strdelimit(*word, "+", ' '), '=');
		g_hash_table_insert(request->query, g_strndup(*word, value - *word),
				    g_uri_unescape_string(value + !!*value, NULL));
	}
}

static bool http_read_request(struct connection *connection, struct request *request)
{
	g_auto(GStrv) words = g_strsplit(http_read_line(connection) ?: "", " ", 3);
	if (g_strv_length(words) != 3)
		return false;
	request->method = g_strdup(words[0]);
	http_parse_target(request, words[1]);
	for (char *line, *colon; (line = http_read_line(connection)) && (colon = strchr(line, ':'));)
		g_hash_table_insert(request->headers, g_ascii_strdown(line, colon - line),
				    g_strstrip(g_strdup(colon + 1)));

	connection->due_us = g_get_monotonic_time();
	if (g_hash_table_contains(request->headers, "expect"))
		dprintf(connection->fd, "HTTP/1.1 100 Continue\r\n\r\n");
	if (!request->path)
		return false;
	request->body = object_new(request->path, "");
	if (g_hash_table_contains(request->headers, "transfer-encoding") ||
	    g_hash_table_contains(request->headers, "x-amz-decoded-content-length"))
		return http_read_chunks(connection, request->body);
	return http_read_bytes(
		connection, request->body,
		strtoull(g_hash_table_lookup(request->headers, "content-length") ?: "0", NULL, 10));
}

static bool http_send_span(struct connection *connection, struct span span, uint64_t *paid_bytes)
{
	for (off_t at = (off_t)span.at_bytes; span.bytes;) {
		if (!*paid_bytes)
			http_pace(connection, *paid_bytes = MIN(span.bytes, SLICE_BYTES));
		ssize_t sent = sendfile(connection->fd, objects_fd, &at, MIN(span.bytes, *paid_bytes));
		if (sent <= 0)
			return false;
		connection->link->bytes_down += sent;
		span.bytes -= sent;
		*paid_bytes -= sent;
	}
	return true;
}

static bool http_send_reply(struct connection *connection, const struct reply *reply, bool head)
{
	uint64_t bytes = reply->body ? reply->body->bytes : reply->text->len;
	char date[40];
	strftime(date, sizeof(date), "%a, %d %b %Y %T GMT", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
	g_autofree char *text = g_strdup_printf(
		"HTTP/1.1 %d -\r\nDate: %s\r\nContent-Length: %" PRIu64 "\r\n%s\r\n%s", reply->status, date,
		bytes, reply->headers->str, head ? "" : reply->text->str);
	uint64_t paid_bytes = head ? 0 : reply->body ? MIN(bytes, SLICE_BYTES) : bytes;
	connection->due_us = g_get_monotonic_time() + connection->link->latency_us;
	http_pace(connection, paid_bytes);
	bool more = reply->body && paid_bytes;
	if (send(connection->fd, text, strlen(text), more ? MSG_MORE : 0) < 0)
		return false;
	for (unsigned i = 0; more && i < reply->body->spans->len; i++)
		if (!http_send_span(connection, g_array_index(reply->body->spans, struct span, i),
				    &paid_bytes))
			return false;
	return true;
}

static bool http_exchange(struct connection *connection, http_handler_fn *handler)
{
	g_autoptr(GHashTable) query = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_autoptr(GHashTable) headers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_autoptr(GString) reply_headers = g_string_new(NULL), text = g_string_new(NULL);
	struct request request = {.query = query, .headers = headers};
	struct reply reply = {200, reply_headers, text};
	bool alive = http_read_request(connection, &request);
	if (alive) {
		handler(&request, &reply);
		connection->link->requests++;
		connection->link->object_gets += reply.body && g_str_equal(request.method, "GET");
		alive = http_send_reply(connection, &reply, g_str_equal(request.method, "HEAD"));
	}
	g_free(request.method);
	g_free(request.path);
	g_clear_pointer(&request.body, object_unref);
	g_clear_pointer(&reply.body, object_unref);
	return alive;
}

void http_serve(int fd, struct link *link, http_handler_fn *handler)
{
	g_autofree struct connection *connection = g_new(struct connection, 1);
	connection->fd = fd;
	connection->in = fdopen(fd, "r");
	connection->link = link;
	while (http_exchange(connection, handler))
		continue;
	fclose(connection->in);
}
