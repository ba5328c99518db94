/* backup: `tierfs backup`. */
#pragma once

#include "command.h"

extern const struct command command_backup;
