/* mount: the options of `tierfs mount`, which the commands that work on unmounted tiers take too. */
#pragma once

#include "command.h"

struct mount_line {
	char **paths;          /* NULL if the command's operand is optional, and was left out. */
	struct config *config; /* NULL if another command than mount was given no tiers. */
	bool foreground;
};

/* `more` are the command's own options, or NULL. */
int mount_parse(const struct command *command, char **arguments, const GOptionEntry *more,
		struct mount_line *ret);
void mount_line_clear(struct mount_line *line);

extern const struct command command_mount;
