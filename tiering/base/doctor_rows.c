#include "base/doctor_rows.h"

#include "base/text.h"

void doctor_add(json_t *rows, const char *check, enum doctor_level level, const char *fix, const char *format,
		...)
{
	static const char *const levels[] = {"ok", "skipped", "warning", "problem"};
	va_list args;
	va_start(args, format);
	g_autofree char *raw = g_strdup_vprintf(format, args);
	va_end(args);
	g_autofree char *text = text_escape(raw), *remedy = level == DOCTOR_OK ? NULL : text_escape(fix);
	json_array_append_new(rows, json_pack("{ss,ss,ss,ss*}", "check", check, "level", levels[level],
					      "text", text, "fix", remedy));
}

void doctor_add_error(json_t *rows, const char *check, const char *fix, const struct error *err)
{
	g_auto(GStrv) parts = g_strsplit(err->text, "; ", 2);
	doctor_add(rows, check, DOCTOR_PROBLEM, parts[0] && parts[1] ? parts[1] : fix, "%s",
		   parts[0] ? parts[0] : "it failed");
}
