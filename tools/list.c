#include "list.h"

#include "base/text.h"
#include "fs/protocol.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

int list_read(bool null, int (*visit)(void *arg, long line, const char *path), void *arg)
{
	g_autoptr(GString) line = g_string_new(NULL);
	for (long number = 1;;) {
		int byte = getchar_unlocked();
		if (byte == EOF && ferror(stdin))
			return command_fail("cannot read standard input: %s", g_strerror(errno));
		if (!byte && !null)
			return command_fail(
				"standard input:%ld: a NUL byte; add --null, or save the list as UTF-8",
				number);
		if (byte != EOF && byte != (null ? '\0' : '\n')) {
			if (g_string_append_c(line, (char)byte)->len > PATH_MAX)
				return command_fail("standard input:%ld: this is too long for a path",
						    number);
			continue;
		}
		if (!null && number == 1)
			g_string_erase(line, 0, (gssize)text_bom_bytes(line->str));
		if (!null && g_str_has_suffix(line->str, "\r"))
			g_string_truncate(line, line->len - 1);
		if (line->str[null ? 0 : strspn(line->str, " \t")])
			STEP(visit(arg, number, line->str));
		if (byte == EOF)
			return 0;
		g_string_truncate(line, 0);
		number++;
	}
}

static int list_collect(void *paths, long line, const char *path)
{
	if (line > PROTOCOL_LIST_MAX)
		return command_fail("the list has over %d lines; name directories", PROTOCOL_LIST_MAX);
	if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
		return command_fail("standard input:%ld: '%s': %s", line, path, g_strerror(errno));
	g_ptr_array_add(paths, g_strdup(path));
	return 0;
}

int list_expand(char ***paths, bool null)
{
	g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func(g_free);
	for (char **path = *paths; *path; path++) {
		if (g_str_equal(*path, "-"))
			STEP(list_read(null, list_collect, all));
		else
			g_ptr_array_add(all, g_strdup(*path));
	}
	g_strfreev(*paths);
	g_ptr_array_add(all, NULL);
	*paths = (char **)g_ptr_array_steal(all, NULL);
	return 0;
}
