/* move: `tierfs promote`, `demote`, `pin` and `unpin`. */
#pragma once

#include "command.h"

extern const struct command command_promote, command_demote, command_pin, command_unpin;
