#include "manifest/line.h"

#include <inttypes.h>
#include <sys/stat.h>

#define FIELDS 8
#define SUM_DIGITS 32
#define UNESCAPED "/ \"!$&'()*+,:;=@"

void manifest_format(const struct manifest_entry *entry, GString *line)
{
	const struct attributes *attributes = &entry->attributes;
	char numbers[160];
	int bytes = g_snprintf(numbers, sizeof(numbers), "%o\t%u\t%u\t%" PRId64 "\t%" PRIu64 "\t",
			       attributes->mode, attributes->uid, attributes->gid, attributes->mtime_ns,
			       entry->size_bytes);
	if (entry->summed)
		g_snprintf(numbers + bytes, SUM_DIGITS + 1, "%016" PRIx64 "%016" PRIx64, entry->sum.high,
			   entry->sum.low);
	g_string_append_c(g_string_append(line, numbers), '\t');
	g_string_append_c(g_string_append_uri_escaped(line, entry->source, UNESCAPED, TRUE), '\t');
	g_string_append_uri_escaped(line, entry->path, UNESCAPED, TRUE);
	g_autofree char *acls = acl_format(attributes);
	if (acls)
		g_string_append(g_string_append_c(line, '\t'), acls);
}

static bool line_number(const char *field, unsigned base, uint64_t limit, uint64_t *ret)
{
	guint64 number = 0;
	bool good = g_ascii_string_to_unsigned(field, base, 0, limit, &number, NULL);
	*ret = number;
	return good;
}

static bool line_text(const char *field, char *ret, size_t capacity)
{
	g_autofree char *text = g_uri_unescape_string(field, NULL);
	return text && g_strlcpy(ret, text, capacity) < capacity;
}

static bool line_sum(char *field, struct manifest_entry *ret)
{
	ret->summed = field[0];
	if (!ret->summed || strlen(field) != SUM_DIGITS ||
	    !line_number(field + SUM_DIGITS / 2, 16, UINT64_MAX, &ret->sum.low))
		return !ret->summed;
	field[SUM_DIGITS / 2] = '\0';
	return line_number(field, 16, UINT64_MAX, &ret->sum.high);
}

bool manifest_parse(char *line, struct manifest_entry *ret)
{
	char *fields[FIELDS];
	for (int i = 0; i < FIELDS; i++)
		if (!(fields[i] = strsep(&line, "\t")))
			return false;
	uint64_t mode, uid, gid;
	gint64 mtime_ns;
	if (!line_number(fields[0], 8, S_IFMT | ALLPERMS, &mode) ||
	    !line_number(fields[1], 10, UINT32_MAX, &uid) || !line_number(fields[2], 10, UINT32_MAX, &gid) ||
	    !g_ascii_string_to_signed(fields[3], 10, INT64_MIN, INT64_MAX, &mtime_ns, NULL))
		return false;
	ret->attributes = (struct attributes){(uint32_t)mode, (uint32_t)uid, (uint32_t)gid, mtime_ns};
	return acl_parse(line, &ret->attributes) &&
	       (S_ISREG(mode) || S_ISDIR(mode) || (S_ISLNK(mode) && fields[6][0])) &&
	       line_number(fields[4], 10, INT64_MAX, &ret->size_bytes) && line_sum(fields[5], ret) &&
	       line_text(fields[6], ret->source, S_ISLNK(mode) ? sizeof(ret->source) : VERSION_BYTES) &&
	       !(S_ISREG(mode) && strchr(ret->source, '\n')) &&
	       line_text(fields[7], ret->path, sizeof(ret->path));
}

bool manifest_path_is_safe(const char *path)
{
	for (const char *name = path;; name++) {
		size_t bytes = strcspn(name, "/");
		if (bytes > NAME_MAX || (bytes <= 2 && strspn(name, ".") >= bytes))
			return false;
		name += bytes;
		if (!*name)
			return true;
	}
}

int manifest_compare_paths(const char *left, const char *right)
{
	const char *left_name = strrchr(left, '/'), *right_name = strrchr(right, '/');
	size_t left_bytes = left_name ? (size_t)(left_name - left) + 1 : 0;
	size_t right_bytes = right_name ? (size_t)(right_name - right) + 1 : 0;
	int order = memcmp(left, right, MIN(left_bytes, right_bytes));
	if (order || left_bytes != right_bytes)
		return order ? order : left_bytes < right_bytes ? -1 : 1;
	return strcmp(left + left_bytes, right + right_bytes);
}

bool manifest_same_bytes(const struct manifest_entry *left, const struct manifest_entry *right)
{
	if ((left->attributes.mode ^ right->attributes.mode) & S_IFMT ||
	    left->size_bytes != right->size_bytes)
		return false;
	if (left->summed && right->summed)
		return left->sum.low == right->sum.low && left->sum.high == right->sum.high;
	return strcmp(left->source, right->source) == 0;
}
