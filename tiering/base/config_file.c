#include "base/config_file.h"

#include "config_keys.h"

#include "base/scope.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define LINE_BYTES_MAX (16 << 10)
#define NO_BREAK_SPACE "\xc2\xa0"

struct reading {
	struct config *config;
	const char *path;
	const char *base;
	struct text_lines lines;
	char *section;
	struct config_rule *rule; /* If the section is one. */
	GHashTable *seen;         /* The line on which each key was set. */
	struct error cause;
};

static int section_begin(struct reading *reading, const char *line)
{
	const char *close = strchr(line, ']');
	if (!close || !text_is_comment(close + 1))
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
	g_autofree char *origin = g_strdup_printf("%s:%u", reading->path, reading->lines.number);
	return config_rule_get(reading->config, name, origin, &reading->rule, &reading->cause);
}

/* Drops the quotes around a value and the comment after it. NULL if the quotes do not match. */
static char *value_unwrap(const char *value)
{
	if (*value == '"' || *value == '\'') {
		const char *close = strchr(value + 1, *value);
		return close && text_is_comment(close + 1) ? g_strndup(value + 1, close - value - 1) : NULL;
	}
	size_t length = 0;
	while (value[length] &&
	       !(strchr(";#", value[length]) && (!length || g_ascii_isspace(value[length - 1]))))
		length++;
	return g_strchomp(g_strndup(value, length));
}

/* Unless it is quoted, a value may list several: a comma or a blank before a slash starts the next. */
static int drives_take(struct reading *reading, const struct config_key *key, const char *value, bool quoted,
		       bool again, const char *origin)
{
	g_auto(GStrv) paths =
		quoted || !*value ? g_strdupv((char *[]){(char *)value, NULL})
				  : g_regex_split_simple("[ \t]*[, \t][ \t]*(?=/)", value, G_REGEX_RAW, 0);
	const struct config_key *next = config_key_find(key->section, CONFIG_NEXT_PATH, NULL);
	for (char **path = paths; *path; path++, again = true) {
		const char *colon = strrchr(*path, ':');
		if (again && !quoted && colon &&
		    units_parse_amount(colon + 1, &(struct amount){0}, NULL) == 0)
			return error_set(&reading->cause, -EINVAL,
					 "%s.path ends in '%s'; list the drives' sizes as capacity, or if "
					 "that is its name, put it in quotes",
					 key->section, colon);
		TRY(config_assign(reading->config, NULL, again ? next : key, *path, reading->base, origin,
				  &reading->cause));
	}
	return 0;
}

/* A further line adds to the list. */
static int capacities_take(struct reading *reading, const struct config_key *key, const char *value,
			   const char *origin)
{
	g_autofree char *name = config_key_name(key, NULL);
	g_autofree char *list = g_strjoin(", ", config_latest(reading->config, name)->value, value, NULL);
	return config_assign(reading->config, NULL, key, list, NULL, origin, &reading->cause);
}

static bool setting_may_repeat(const struct config *config, const struct config_key *key)
{
	if (key->type != CONFIG_CAPACITIES)
		return key->type == CONFIG_FIRST_DRIVE;
	const struct config_local *local = &config->local[tier_from_name(key->section)];
	return local->capacity_count < local->drives;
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
	if (earlier && !setting_may_repeat(reading->config, key))
		return error_set(cause, -EINVAL, "%s.%s was already set on line %d; keep one of the two",
				 key->section, key->name, earlier);
	g_hash_table_insert(reading->seen, (void *)key, GINT_TO_POINTER(reading->lines.number));

	g_autofree char *value = value_unwrap(wrapped);
	if (!value)
		return error_set(cause, -EINVAL, "%s.%s: a quoted value must end with the same quote",
				 key->section, key->name);
	g_autofree char *origin = g_strdup_printf("%s:%u", reading->path, reading->lines.number);
	if (key->type == CONFIG_FIRST_DRIVE)
		return drives_take(reading, key, value, strchr("\"'", *wrapped), earlier, origin);
	if (earlier)
		return capacities_take(reading, key, value, origin);
	return config_assign(reading->config, reading->rule, key, value, reading->base, origin, cause);
}

static int line_take(struct reading *reading, char *line)
{
	if (strlen(line) > LINE_BYTES_MAX)
		return error_set(&reading->cause, -EINVAL, "the line is over %d bytes; shorten it",
				 LINE_BYTES_MAX);
	const char *blank = strstr(line, NO_BREAK_SPACE);
	if (blank && blank < line + strcspn(line, ";#\"'"))
		return error_set(&reading->cause, -EINVAL,
				 "the line has a no-break space, as text from a web page may; type a plain "
				 "space, or put the value in quotes");
	if (text_is_comment(line))
		return 0;
	if (*line == '[')
		return section_begin(reading, line);
	char *value = strpbrk(line, "=:");
	if (!value)
		return error_set(&reading->cause, -EINVAL, "expected 'key = value' or '[section]'");
	*value++ = '\0';
	return setting_take(reading, g_strchomp(line), g_strchug(value));
}

int config_load(struct config *config, const char *path, struct error *err)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY); /* It may be a pipe. */
	if (fd < 0)
		return error_sys(err, -errno, "cannot open the config file %s", path);
	g_autofree char *text = NULL;
	TRY(text_read_fd(fd, path, &text, err));
	g_autofree char *directory = g_path_get_dirname(path);
	g_autofree char *base = realpath(directory, NULL);
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	struct reading reading = {
		.config = config, .path = path, .base = base, .lines = {text}, .seen = seen};

	int r = 0;
	for (char *line; r >= 0 && (line = text_next_line(&reading.lines));)
		r = line_take(&reading, line);
	g_free(reading.section);
	return r < 0 ? error_set(err, r, "%s:%u: %s", path, reading.lines.number, reading.cause.text) : 0;
}
