#include "base/text.h"

#include "base/scope.h"

#include <fcntl.h>
#include <string.h>

#define FILE_BYTES_MAX (1 << 20)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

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

size_t text_bom_bytes(const char *text)
{
	return g_str_has_prefix(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
}

static int text_refuse_nul(char *text, const char *path, struct error *err)
{
	struct text_lines lines = {text};
	while (lines.rest)
		text_next_line(&lines);
	return error_set(err, -EINVAL, "%s:%u: this is not plain text; save the file as UTF-8", path,
			 lines.number);
}

int text_read_fd(int fd, const char *path, char **ret, struct error *err)
{
	g_autoptr(GString) text = g_string_new(NULL);
	char block[4096];
	for (ssize_t got; (got = TEMP_FAILURE_RETRY(read(fd, block, sizeof(block)))) != 0;) {
		if (got < 0)
			return error_sys(err, -errno, "cannot read %s", path);
		if (g_string_append_len(text, block, got)->len > FILE_BYTES_MAX)
			return error_set(err, -EFBIG, "%s is over 1 MiB, which is too large; check the path",
					 path);
	}
	if (strlen(text->str) < text->len)
		return text_refuse_nul(text->str, path, err);
	*ret = g_strdup(text->str + text_bom_bytes(text->str));
	return 0;
}

int text_read_file(const char *path, char **ret, struct error *err)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	return fd < 0 ? error_sys(err, -errno, "cannot read %s", path) : text_read_fd(fd, path, ret, err);
}

char *text_next_line(struct text_lines *lines)
{
	if (!lines->rest)
		return NULL;
	if (!lines->number++)
		lines->rest += text_bom_bytes(lines->rest);
	bool crlf = strncmp(lines->rest + strcspn(lines->rest, "\r\n"), "\r\n", 2) == 0;
	char *line = strsep(&lines->rest, crlf ? "\n" : "\r\n");
	lines->indent = strspn(line, " \t");
	return g_strstrip(line);
}

bool text_is_comment(const char *text)
{
	text += strspn(text, " \t");
	return !*text || *text == ';' || *text == '#';
}
