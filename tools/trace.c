#include "trace.h"

#include "client.h"

#include "base/clock.h"
#include "fs/protocol.h"
#include "policy/trace.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/xattr.h>

#define WORKER_LEFT (-1)

struct recording {
	const char *mountpoint, *output;
	int64_t duration_ns;
	FILE *out;
	uint64_t bytes;
};

static volatile sig_atomic_t ending, connection = -1;

/* The worker answers with what it still holds, and then with "done". */
static void trace_end(int signal)
{
	int saved = errno;
	ending = true;
	shutdown(connection, SHUT_WR);
	errno = saved;
}

static int recording_write(struct recording *recording, const void *data, size_t bytes)
{
	recording->bytes += bytes;
	if (fwrite(data, 1, bytes, recording->out) == bytes && fflush(recording->out) == 0)
		return 0;
	return command_fail("cannot write %s: %s", recording->output ? recording->output : "the trace",
			    g_strerror(errno));
}

/* Only once the mount has agreed, so that a refusal leaves an older file alone. */
static int recording_begin(struct recording *recording)
{
	/* Private, as it names the files of every user. */
	int fd = recording->output ? open(recording->output, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)
				   : dup(STDOUT_FILENO);
	if (fd < 0 || !(recording->out = fdopen(fd, "w")))
		return command_fail("cannot write %s: %s",
				    recording->output ? recording->output : "the trace", g_strerror(errno));
	STEP(recording_write(recording, TRACE_MAGIC, strlen(TRACE_MAGIC)));
	STEP(recording_write(recording, &(uint8_t){TRACE_VERSION}, 1));

	const struct sigaction action = {.sa_handler = trace_end, .sa_flags = SA_RESTART | SA_RESETHAND};
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGALRM, &action, NULL);
	int64_t duration_us = (recording->duration_ns + 999) / 1000;
	setitimer(ITIMER_REAL,
		  &(struct itimerval){.it_value = {duration_us / 1000000, duration_us % 1000000}}, NULL);
	command_say("tracing %s; Ctrl-C ends it", recording->mountpoint);
	return 0;
}

/* Returns the exit status, or WORKER_LEFT. */
static int recording_receive(struct recording *recording, int fd)
{
	const char order[] = "{\"order\":\"trace\"}";
	if (send(fd, order, strlen(order), MSG_NOSIGNAL) < 0)
		return WORKER_LEFT;
	connection = fd;
	if (ending)
		trace_end(0);
	static char message[PROTOCOL_MESSAGE_BYTES];
	for (ssize_t length; (length = TEMP_FAILURE_RETRY(recv(fd, message, sizeof(message), 0))) > 0;) {
		g_autoptr(json_t) reply = json_loadb(message, (size_t)length, 0, NULL);
		if (json_object_get(reply, "done"))
			return 0;
		if (json_object_get(reply, "error")) {
			fprintf(stderr, "tierfs: %s\n", client_text(reply, "error")); /* It comes escaped. */
			return EXIT_FAILURE;
		}
		if (!json_object_get(reply, "trace"))
			continue;
		size_t bytes;
		g_autofree uint8_t *records = g_base64_decode(client_text(reply, "trace"), &bytes);
		STEP(recording->out ? 0 : recording_begin(recording));
		STEP(recording_write(recording, records, bytes));
	}
	return WORKER_LEFT;
}

static int recording_run(struct recording *recording)
{
	for (;;) {
		AUTO_CLOSE int fd = -1;
		STEP(client_connect(recording->mountpoint, &fd));
		int status = recording_receive(recording, fd);
		connection = -1;
		if (status != WORKER_LEFT)
			return status;
		/* The question waits for the next worker, and fails if the mount is gone. */
		g_autofree char *path = client_resolve(recording->mountpoint);
		if (recording->out && (ending || lgetxattr(path, PROTOCOL_SOCKET, NULL, 0) < 0))
			return 0;
		command_say("the mount's worker restarted; the trace misses the accesses of that moment");
	}
}

static int trace_run(char **arguments)
{
	g_autofree char *output = NULL, *duration = NULL;
	const GOptionEntry options[] = {
		{"output", 'o', 0, G_OPTION_ARG_FILENAME, &output, "Write here, and not to standard output",
		 "FILE"},
		{"for", 0, 0, G_OPTION_ARG_FILENAME, &duration, "End after this long, such as 2h", "TIME"},
		{0},
	};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_trace, arguments, options, &paths));
	struct recording recording = {paths[0], g_strcmp0(output, "-") ? output : NULL};
	struct error err = {"it must be above 0"};
	if (duration &&
	    (units_parse_duration(duration, &recording.duration_ns, &err) < 0 || !recording.duration_ns))
		return command_misused(&command_trace, "--for: %s", err.text);
	recording.duration_ns = MIN(recording.duration_ns, INT32_MAX * NS_PER_S);
	if (!recording.output && isatty(STDOUT_FILENO))
		return command_misused(&command_trace,
				       "a trace is not text; give --output FILE, or redirect it");

	int status = recording_run(&recording);
	if (recording.out && fclose(recording.out) != 0 && !status)
		return command_fail("cannot write the trace: %s", g_strerror(errno));
	if (!status)
		command_say("recorded %s; 'tierfs policy simulate' replays it",
			    units_size(recording.bytes).text);
	return status;
}

const struct command command_trace = {
	.name = "trace",
	.operands = "MOUNTPOINT",
	.summary = "Record a mount's accesses, for 'tierfs policy simulate'",
	.details = "It ends at Ctrl-C, SIGTERM or unmount. Only root and the mount's owner may trace.",
	.run = trace_run,
};
