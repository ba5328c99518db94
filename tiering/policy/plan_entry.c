#include "policy/plan_entry.h"

#include <glib.h>
#include <string.h>

/* So that the sum of two cannot overflow. */
#define DIGITS_MAX 18

static size_t trim_blanks(const char *text, size_t bytes)
{
	while (bytes && (text[bytes - 1] == ' ' || text[bytes - 1] == '\t'))
		bytes--;
	return bytes;
}

/* Takes the last number off the first `bytes` of the text. Returns what is left, or 0. */
static size_t take_last_number(const char *text, size_t bytes, uint64_t *ret)
{
	size_t start = bytes;
	while (start && g_ascii_isdigit(text[start - 1]))
		start--;
	size_t left = trim_blanks(text, start);
	if (start == bytes || left == start || bytes - start > DIGITS_MAX)
		return 0;
	*ret = g_ascii_strtoull(text + start, NULL, 10);
	return left;
}

size_t plan_entry_parse_range(const char *text, struct file_range *ret)
{
	*ret = (struct file_range){0};
	size_t bytes = take_last_number(text, trim_blanks(text, strlen(text)), &ret->bytes);
	return take_last_number(text, bytes, &ret->offset_bytes);
}
