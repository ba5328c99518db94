/* Reads the INI file. inih is fed a line at a time, so that every message can name its line. */
#include "config_keys.h"

#include "base/scope.h"

#include <fcntl.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

#define FILE_BYTES_MAX (1 << 20)
#define LINE_BYTES_MAX (16 << 10)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct reading {
	struct config *config;
	const char *path;
	const char *base;
	const char *next, *end;
	int line;
	char *section; /* Kept here, as inih cuts long names short and never mentions an empty section. */
	struct config_rule *rule; /* If the section is one. */
	GHashTable *seen;         /* The line on which each key was set. */
	int result;
	struct error cause;
};

static bool is_comment_or_nothing(const char *text)
{
	text += strspn(text, " \t");
	return !*text || *text == ';' || *text == '#';
}

static int section_begin(struct reading *reading, const char *line)
{
	const char *close = strchr(line, ']');
	if (!close || !is_comment_or_nothing(close + 1))
		return error_set(&reading->cause, -EINVAL, "write a section as [name], on a line of its own");
	g_free(reading->section);
	reading->section = g_strstrip(g_strndup(line + 1, close - line - 1));
	reading->rule = NULL;
	const char *name = config_rule_name(reading->section);
	if (!name)
		return config_section_check(reading->section, &reading->cause);

	const struct config_rule *earlier = config_rule_find(reading->config, name);
	if (earlier)
		return error_set(&reading->cause, -EINVAL, "there is already a rule %s, at %s; rename one",
				 earlier->name, earlier->origin);
	for (const struct config_key *key = config_keys; key->name; key++)
		if (config_key_is_rule(key))
			g_hash_table_remove(reading->seen, key);
	g_autofree char *origin = g_strdup_printf("%s:%d", reading->path, reading->line);
	return config_rule_get(reading->config, name, origin, &reading->rule, &reading->cause);
}

static int line_take(struct reading *reading, char *line, size_t room_bytes)
{
	const char *start = reading->next;
	size_t length = strcspn(start, "\r\n");
	reading->line++;
	if (start + length < reading->end && !start[length])
		return error_set(&reading->cause, -EINVAL, "this is not plain text; save the file as UTF-8");
	if (length + 2 >= room_bytes)
		return error_set(&reading->cause, -EINVAL, "the line is over %d bytes; shorten it",
				 LINE_BYTES_MAX);
	reading->next += length + (start[length] == '\r' && start[length + 1] == '\n' ? 2 : 1);

	memcpy(line, start, length);
	line[length] = '\0';
	/* To inih, an indented line would continue the value above it. */
	g_strstrip(line);
	if (*line == '[')
		return section_begin(reading, line);
	if (!is_comment_or_nothing(line) && !strpbrk(line, "=:"))
		return error_set(&reading->cause, -EINVAL, "expected 'key = value' or '[section]'");
	return 0;
}

static char *on_line_wanted(char *line, int room_bytes, void *arg)
{
	struct reading *reading = arg;
	if (reading->result < 0 || reading->next >= reading->end)
		return NULL;
	reading->result = line_take(reading, line, room_bytes);
	return reading->result < 0 ? NULL : line;
}

/* Drops the quotes around a value and the comment after it. NULL if the quotes do not match. */
static char *value_unwrap(const char *value)
{
	if (*value == '"' || *value == '\'') {
		const char *close = strchr(value + 1, *value);
		return close && is_comment_or_nothing(close + 1) ? g_strndup(value + 1, close - value - 1)
								 : NULL;
	}
	size_t length = 0;
	while (value[length] &&
	       !(strchr(";#", value[length]) && (!length || g_ascii_isspace(value[length - 1]))))
		length++;
	return g_strchomp(g_strndup(value, length));
}

static int setting_take(struct reading *reading, const char *name, const char *wrapped)
{
	struct error *cause = &reading->cause;
	if (!reading->section)
		return error_set(cause, -EINVAL, "'%.64s' is in no section; put a line like [mount] above it",
				 name);
	const struct config_key *key =
		config_key_find(reading->rule ? CONFIG_RULE : reading->section, name, cause);
	if (!key)
		return -EINVAL;
	if (key->not_in_file)
		return error_set(cause, -EINVAL, "'%s' can be given only on the command line", key->name);
	int earlier = GPOINTER_TO_INT(g_hash_table_lookup(reading->seen, key));
	if (earlier)
		return error_set(cause, -EINVAL, "%s.%s was already set on line %d; keep one of the two",
				 key->section, key->name, earlier);
	g_hash_table_insert(reading->seen, (void *)key, GINT_TO_POINTER(reading->line));

	g_autofree char *value = value_unwrap(wrapped);
	if (!value)
		return error_set(cause, -EINVAL, "%s.%s: a quoted value must end with the same quote",
				 key->section, key->name);
	g_autofree char *origin = g_strdup_printf("%s:%d", reading->path, reading->line);
	return config_assign(reading->config, reading->rule, key, value, reading->base, origin, cause);
}

static int on_setting(void *arg, const char *section, const char *name, const char *value)
{
	struct reading *reading = arg;
	reading->result = setting_take(reading, name, value);
	return reading->result == 0;
}

static int file_read(const char *path, GString *text, struct error *err)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (fd < 0)
		return error_sys(err, -errno, "cannot open the config file %s", path);
	while (text->len <= FILE_BYTES_MAX) {
		char block[4096];
		ssize_t got = TEMP_FAILURE_RETRY(read(fd, block, sizeof(block)));
		if (got <= 0)
			return got ? error_sys(err, -errno, "cannot read the config file %s", path) : 0;
		g_string_append_len(text, block, got);
	}
	return error_set(err, -EFBIG, "%s is over 1 MiB, too large for a config file; check the path", path);
}

int config_load(struct config *config, const char *path, struct error *err)
{
	g_autoptr(GString) text = g_string_new(NULL);
	TRY(file_read(path, text, err));
	g_autofree char *directory = g_path_get_dirname(path);
	g_autofree char *base = realpath(directory, NULL);
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	struct reading reading = {
		.config = config,
		.path = path,
		.base = base,
		.next = text->str +
			(g_str_has_prefix(text->str, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0),
		.end = text->str + text->len,
		.seen = seen,
	};

	ini_use_stack = false;
	ini_initial_alloc = ini_max_line = LINE_BYTES_MAX + 3;
	ini_allow_inline_comments = false; /* inih would find them inside quotes too. */
	int bad_line = ini_parse_stream(on_line_wanted, &reading, on_setting, &reading);
	g_free(reading.section);
	if (reading.result < 0)
		return error_set(err, reading.result, "%s:%d: %s", path, reading.line, reading.cause.text);
	if (bad_line)
		return error_set(err, -EINVAL, "%s:%d: expected 'key = value' or '[section]'", path,
				 bad_line);
	return 0;
}
