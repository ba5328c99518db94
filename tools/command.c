#include "command.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

static G_GNUC_PRINTF(1, 0) void say(const char *format, va_list args)
{
	g_autofree char *raw = g_strdup_vprintf(format, args);
	g_autofree char *text = text_escape(raw);
	fprintf(stderr, "tierfs: %s\n", text);
}

void command_say(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	say(format, args);
	va_end(args);
}

int command_fail(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	say(format, args);
	va_end(args);
	return EXIT_FAILURE;
}

void command_print_json(const json_t *object)
{
	json_dumpf(object, stdout, 0);
	putchar('\n');
}

static char *command_title(const struct command *command)
{
	if (command && command->own_program)
		return g_strdup(command->name);
	return g_strjoin(" ", "tierfs", command ? command->name : NULL, NULL);
}

int command_misused(const struct command *command, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	say(format, args);
	va_end(args);
	g_autofree char *title = command_title(command);
	fprintf(stderr, "Try '%s --help'.\n", title);
	return EXIT_USAGE;
}

static bool command_print_help(GOptionContext *context)
{
	g_autofree char *raw = g_option_context_get_help(context, TRUE, NULL);
	g_autoptr(GString) text = g_string_new(g_strchomp(raw));
	g_string_replace(text, "\u2026", "...", 0);
	return puts(text->str) >= 0 && fflush(stdout) == 0;
}

static gboolean command_count_option(const char *name, const char *value, void *given, GError **error)
{
	g_ptr_array_add(given, g_strdup(name));
	return TRUE;
}

/* The first option that is given twice and takes no list, or NULL. GLib would let the last one win. */
static const char *command_find_repeat(char **arguments, const GOptionEntry *options)
{
	g_autoptr(GPtrArray) given = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GOptionContext) context = g_option_context_new(NULL);
	GOptionGroup *group = g_option_group_new("all", "", "", given, NULL);
	g_option_context_set_main_group(context, group);
	g_option_context_set_help_enabled(context, FALSE);
	g_option_context_set_ignore_unknown_options(context, TRUE);
	for (const GOptionEntry *option = options; option->long_name; option++) {
		GOptionEntry counting[] = {*option, {0}};
		counting->flags =
			option->arg == G_OPTION_ARG_NONE ? G_OPTION_FLAG_NO_ARG : G_OPTION_FLAG_FILENAME;
		counting->arg = G_OPTION_ARG_CALLBACK;
		counting->arg_data = (void *)command_count_option;
		g_option_group_add_entries(group, counting);
	}
	g_auto(GStrv) rest = g_strdupv(arguments);
	g_option_context_parse_strv(context, &rest, NULL);
	for (const GOptionEntry *option = options; option->long_name; option++) {
		unsigned times = 0;
		for (unsigned i = 0; i < given->len; i++) {
			const char *name = given->pdata[i];
			times += name[1] == '-' ? g_str_equal(name + 2, option->long_name)
						: name[1] == option->short_name;
		}
		if (times > 1 && option->arg != G_OPTION_ARG_FILENAME_ARRAY)
			return option->long_name;
	}
	return NULL;
}

int command_parse(const struct command *command, char **arguments, const GOptionEntry *options,
		  char ***ret_operands)
{
	gboolean help = FALSE;
	const GOptionEntry common[] = {
		{"help", 'h', 0, G_OPTION_ARG_NONE, &help, "Show this help", NULL},
		{G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, ret_operands, NULL,
		 command->operands},
		{0},
	};
	g_autofree char *program = command_title(command);
	g_set_prgname(program);
	g_autoptr(GOptionContext) context = g_option_context_new(NULL);
	/* GLib's own --help would pass the text through the locale. */
	g_option_context_set_help_enabled(context, FALSE);
	g_option_context_set_summary(context, command->summary);
	g_option_context_set_description(context, command->details);
	if (options)
		g_option_context_add_main_entries(context, options, NULL);
	g_option_context_add_main_entries(context, common, NULL);

	const char *repeated = options ? command_find_repeat(arguments, options) : NULL;
	if (repeated)
		return command_misused(command, "--%s is given more than once; keep one", repeated);
	g_auto(GStrv) rest = g_strdupv(arguments);
	g_autoptr(GError) error = NULL;
	if (!g_option_context_parse_strv(context, &rest, &error))
		return command_misused(command, "%s", error->message);
	if (help)
		exit(command_print_help(context) ? EXIT_SUCCESS : EXIT_FAILURE);
	if (!*ret_operands && command->operands[0] == '[')
		return 0;
	g_auto(GStrv) words = g_strsplit(command->operands, " ", -1);
	bool any = g_str_has_suffix(command->operands, "...");
	unsigned wanted = any ? 1 : g_strv_length(words),
		 given = *ret_operands ? g_strv_length(*ret_operands) : 0;
	if (given < wanted)
		return command_misused(command, "%s needs %s", command->name, command->operands);
	if (given > wanted && !any)
		return command_misused(command, "%s takes %s%s, so '%s' is one too many", command->name,
				       wanted == 1 ? "one " : "", command->operands, (*ret_operands)[wanted]);
	return 0;
}

int command_dispatch(const struct command *command, const struct command *const *subcommands,
		     char **arguments)
{
	const char *word = arguments[1];
	size_t skip = strlen(command->name) + 1;
	for (const struct command *const *each = subcommands; word && *each; each++)
		if (g_str_equal(word, (*each)->name + skip))
			return (*each)->run(arguments + 1);
	if (word && !g_str_equal(word, "--help") && !g_str_equal(word, "-h"))
		return command_misused(command, "%s has no subcommand '%s'", command->name, word);

	FILE *out = word ? stdout : stderr;
	fprintf(out, "Usage:\n  tierfs %s %s\n\n%s\n\nSubcommands:\n", command->name, command->operands,
		command->summary);
	for (; *subcommands; subcommands++)
		fprintf(out, "  %-9s %s\n", (*subcommands)->name + skip, (*subcommands)->summary);
	return word ? 0 : EXIT_USAGE;
}
