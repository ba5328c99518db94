/* policy: `tierfs policy`. */
#pragma once

#include "command.h"

/* Runs one of `subcommands`, which ends with NULL. Each is named "COMMAND WORD", and gets the arguments from
 * WORD on. */
int command_dispatch(const struct command *command, const struct command *const *subcommands,
		     char **arguments);

/* These escape the message as text.h says. The last two return the exit status. */
void command_say(const char *format, ...) G_GNUC_PRINTF(1, 2);

extern const struct command command_policy;
