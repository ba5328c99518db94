/* text: file names are bytes; this turns them into text for JSON, logs and the terminal. */
#pragma once

/* Returns valid UTF-8 with no control characters: each byte of a control character or of an invalid
 * sequence becomes \xNN, and a backslash becomes two. The caller frees it with g_free(). */
char *text_escape(const char *bytes);
