#include "base/error.h"

#include <glib.h>
#include <stdarg.h>
#include <stdio.h>

int error_set(struct error *err, int code, const char *format, ...)
{
	if (!err)
		return code;
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args); /* An argument may be err->text itself. */
	va_end(args);
	g_strlcpy(err->text, text, sizeof(err->text));
	return code;
}

int error_sys(struct error *err, int code, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	return error_set(err, code, "%s: %s", text, g_strerror(-code));
}
