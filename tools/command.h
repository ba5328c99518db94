/* command: what the subcommands of `tierfs` share. Results go to stdout; messages go to stderr.
 *
 * A function here that returns an exit status has already said why it is not 0.
 */
#pragma once

#include "base/json.h"
#include "base/scope.h"

#include <stdbool.h>
#include <stdlib.h>

#define EXIT_USAGE 2
/* The mount is gone, and left changes that the cold tier lacks. */
#define EXIT_UNFLUSHED 3

/* Returns from the calling function unless `call` gives the exit status 0. */
#define STEP(call) \
	do { \
		int status_ = (call); \
		if (status_) \
			return status_; \
	} while (0)

struct command {
	const char *name;
	const char *operands; /* One for each word, unless this ends in "..." or is in brackets. */
	const char *summary;
	const char *details; /* Follows the options in --help. May be NULL. */
	int (*run)(char **arguments);
	bool own_program; /* It is run by its name, with no "tierfs" in front. */
};

/* `arguments` starts with the command's name. Exits after --help. Give every option with a value the type
 * G_OPTION_ARG_FILENAME, which leaves its bytes alone. Only a G_OPTION_ARG_FILENAME_ARRAY may be repeated. */
int command_parse(const struct command *command, char **arguments, const GOptionEntry *options,
		  char ***ret_operands);

/* Runs one of `subcommands`, which ends with NULL. Each is named "COMMAND WORD", and gets the arguments from
 * WORD on. */
int command_dispatch(const struct command *command, const struct command *const *subcommands,
		     char **arguments);

/* These escape the message as text.h says. The last two return the exit status. */
void command_say(const char *format, ...) G_GNUC_PRINTF(1, 2);
int command_fail(const char *format, ...) G_GNUC_PRINTF(1, 2);
int command_misused(const struct command *command, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Prints one line of --json. */
void command_print_json(const json_t *object);

static inline const char *command_plural(long long count)
{
	return count == 1 ? "" : "s";
}
