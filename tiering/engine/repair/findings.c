#include "findings.h"

#include "base/text.h"
#include "engine/state/names.h"

void finding_report(struct progress *progress, const char *key, bool repaired, const char *remedy,
		    const char *problem_format, ...)
{
	va_list args;
	va_start(args, problem_format);
	g_autofree char *raw = g_strdup_vprintf(problem_format, args);
	va_end(args);
	g_autofree char *path = text_escape(key[0] ? key : ".");
	g_autofree char *problem = text_escape(raw);
	g_autofree char *remedy_text = text_escape(remedy);
	json_t *finding = json_pack("{ss,ss,sb,ss}", "path", path, "problem", problem, "repaired", repaired,
				    "remedy", remedy_text);
	progress->found(progress, finding);
	json_decref(finding);
}

char *finding_name(struct engine *engine, uint64_t ino)
{
	char *key;
	return names_key_of(engine->index, ino, &key) == 0 ? key
							   : g_strdup_printf("(inode %" PRIu64 ")", ino);
}
