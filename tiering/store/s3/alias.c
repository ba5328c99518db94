/* An alias is @s3K-CHECK-BODY. K is f for a file and d for a directory, or F and D if the part is long. */
#include "alias.h"

#include <limits.h>
#include <string.h>

#define TAG "@s3"
#define KIND_AT 3
#define CHECK_DIGITS 8
#define BODY_AT (KIND_AT + 2 + CHECK_DIGITS + 1)
/* A long part's body is DIGEST-LENGTH-START. */
#define DIGEST_DIGITS 32
#define START_BYTES_MAX 160

static char *alias_assemble(const char *parent, char kind, const char *body)
{
	g_autofree char *subject = g_strdup_printf("%s%c%s", parent, kind, body);
	g_autofree char *check = g_compute_checksum_for_string(G_CHECKSUM_SHA256, subject, -1);
	return g_strdup_printf(TAG "%c-%.*s-%s", kind, CHECK_DIGITS, check, body);
}

static bool alias_passes_check(const char *parent, const char *name)
{
	if (!g_str_has_prefix(name, TAG) || strlen(name) < BODY_AT || !strchr("fdFD", name[KIND_AT]))
		return false;
	g_autofree char *expected = alias_assemble(parent, name[KIND_AT], name + BODY_AT);
	return strcmp(name, expected) == 0;
}

bool alias_is_needed(const char *parent, const GString *part)
{
	return part->len == 0 || part->len > NAME_MAX || strlen(part->str) != part->len ||
	       strcmp(part->str, ".") == 0 || strcmp(part->str, "..") == 0 ||
	       alias_passes_check(parent, part->str);
}

char *alias_make(const char *parent, const GString *part, bool directory)
{
	g_autoptr(GString) body = g_string_new(NULL);
	for (size_t i = 0; i < part->len; i++) {
		if (part->str[i] == '\0' || part->str[i] == '%')
			g_string_append(body, part->str[i] ? "%25" : "%00");
		else
			g_string_append_c(body, part->str[i]);
	}
	if (BODY_AT + body->len <= NAME_MAX)
		return alias_assemble(parent, directory ? 'd' : 'f', body->str);

	const char *start_end;
	g_utf8_validate_len(part->str, MIN(part->len, START_BYTES_MAX), &start_end);
	g_autofree char *digest =
		g_compute_checksum_for_data(G_CHECKSUM_SHA256, (const guchar *)part->str, part->len);
	g_string_printf(body, "%.*s-%zu-%.*s", DIGEST_DIGITS, digest, part->len, (int)(start_end - part->str),
			part->str);
	return alias_assemble(parent, directory ? 'D' : 'F', body->str);
}

static enum alias_kind alias_read_long(const char *body, GString *start, size_t *ret_bytes)
{
	char *end;
	if (strlen(body) <= DIGEST_DIGITS)
		return ALIAS_INVALID;
	*ret_bytes = g_ascii_strtoull(body + DIGEST_DIGITS + 1, &end, 10);
	if (*end != '-' || *ret_bytes > USHRT_MAX)
		return ALIAS_INVALID;
	g_string_assign(start, end + 1);
	return ALIAS_LONG;
}

enum alias_kind alias_read(const char *parent, const char *name, bool directory, GString *part,
			   size_t *ret_bytes)
{
	g_string_assign(part, name);
	*ret_bytes = part->len;
	if (!alias_passes_check(parent, name))
		return ALIAS_NONE;
	if (name[KIND_AT] == (directory ? 'D' : 'F'))
		return alias_read_long(name + BODY_AT, part, ret_bytes);

	g_autoptr(GBytes) bytes = g_uri_unescape_bytes(name + BODY_AT, -1, NULL, NULL);
	if (!bytes)
		return ALIAS_INVALID;
	const char *data = g_bytes_get_data(bytes, ret_bytes);
	g_string_append_len(g_string_truncate(part, 0), data, (gssize)*ret_bytes);

	/* Any file may need an alias, as a directory can take its name. */
	g_autofree char *canonical = alias_make(parent, part, directory);
	bool given = strcmp(name, canonical) == 0 && (!directory || alias_is_needed(parent, part));
	return given ? ALIAS_WHOLE : ALIAS_INVALID;
}
