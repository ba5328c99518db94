#include "base/log.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

/* A sick disk fails every request; that must not fill a healthy one with log. */
#define LINES_PER_S_MAX 50

/* The journal keeps the time itself, and takes the level from a prefix. */
static void log_write(enum log_level level, time_t now, const char *text)
{
	static const char *const names[] = {"error", "warning", "info"};
	static const char *const priorities[] = {"<3>", "<4>", "<6>"};
	if (g_log_writer_is_journald(STDERR_FILENO)) {
		fprintf(stderr, "%s%s\n", priorities[level], text);
		return;
	}
	struct tm parts;
	char stamp[32];
	strftime(stamp, sizeof(stamp), "%FT%TZ", gmtime_r(&now, &parts));
	fprintf(stderr, "%s %s: %s\n", stamp, names[level], text);
}

void log_line(enum log_level level, const char *format, ...)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static time_t second;
	static unsigned lines;

	va_list args;
	va_start(args, format);
	g_autofree char *raw = g_strdup_vprintf(format, args);
	va_end(args);
	g_autofree char *text = text_escape(raw);
	time_t now = time(NULL);

	LOCKED(&lock);
	if (now != second) {
		if (lines > LINES_PER_S_MAX) {
			g_autofree char *note = g_strdup_printf("%u lines left out", lines - LINES_PER_S_MAX);
			log_write(LEVEL_WARNING, now, note);
		}
		second = now;
		lines = 0;
	}
	if (++lines <= LINES_PER_S_MAX)
		log_write(level, now, text);
}
