#include "base/text.h"

#include <glib.h>

char *text_escape(const char *bytes)
{
	GString *text = g_string_new(NULL);
	while (*bytes) {
		gunichar c = g_utf8_get_char_validated(bytes, -1);
		if (c >= (gunichar)-2 || g_unichar_iscntrl(c)) {
			g_string_append_printf(text, "\\x%02x", (unsigned char)*bytes++);
			continue;
		}
		if (c == '\\')
			g_string_append_c(text, '\\');
		g_string_append_unichar(text, c);
		bytes = g_utf8_next_char(bytes);
	}
	return g_string_free(text, FALSE);
}
