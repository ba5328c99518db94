/* relocate: `tierfs relocate`. */
#pragma once

#include "command.h"

extern const struct command command_relocate;
