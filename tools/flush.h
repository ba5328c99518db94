/* flush: `tierfs flush`. */
#pragma once

#include "command.h"

/* Waits until the cold tier has everything written under the paths. Returns the exit status. */
int flush_paths(char *const *paths);

extern const struct command command_flush;
