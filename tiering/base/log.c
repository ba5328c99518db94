#include "base/log.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

/* A sick disk fails every request; that must not fill a healthy one with log. */
#define LINES_PER_S_MAX 50

void log_line(enum log_level level, const char *format, ...)
{
	static const char *const names[] = {"error", "warning", "info"};
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static time_t second;
	static unsigned lines;

	va_list args;
	va_start(args, format);
	g_autofree char *raw = g_strdup_vprintf(format, args);
	va_end(args);
	g_autofree char *text = text_escape(raw);

	time_t now = time(NULL);
	struct tm parts;
	char stamp[32];
	strftime(stamp, sizeof(stamp), "%FT%TZ", gmtime_r(&now, &parts));

	LOCKED(&lock);
	if (now != second) {
		if (lines > LINES_PER_S_MAX)
			fprintf(stderr, "%s warning: %u lines left out\n", stamp, lines - LINES_PER_S_MAX);
		second = now;
		lines = 0;
	}
	if (++lines <= LINES_PER_S_MAX)
		fprintf(stderr, "%s %s: %s\n", stamp, names[level], text);
}
