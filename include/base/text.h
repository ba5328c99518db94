/* text: reads the small files that people write, and turns file names, which are bytes, into text. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Returns valid UTF-8 with no control characters: each byte of a control character or of an invalid
 * sequence becomes \xNN, and a backslash becomes two. The caller frees it with g_free(). */
char *text_escape(const char *bytes);

/* The length of the byte order mark that `text` starts with, or 0. */
size_t text_bom_bytes(const char *text);

/* Reads a whole file, less its byte order mark. The caller frees it with g_free(). A file of over 1 MiB
 * gives -EFBIG, and one with a NUL byte -EINVAL. It never waits for a pipe. */
int text_read_file(const char *path, char **ret, struct error *err);
/* The same from a descriptor. `path` is for messages. */
int text_read_fd(int fd, const char *path, char **ret, struct error *err);

/* Cuts a text into lines, in place. Start with {text}. A line ends with LF, CRLF or CR. */
struct text_lines {
	char *rest;
	unsigned number; /* Of the line that was given last, from 1. */
	size_t indent;   /* How many spaces and tabs it began with. */
};

/* The next line, without the white space around it, or NULL after the last. */
char *text_next_line(struct text_lines *lines);
/* Whether it is blank, or an INI file's comment. */
bool text_is_comment(const char *text);
