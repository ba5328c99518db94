/* where: `tierfs where`. */
#pragma once

#include "command.h"

extern const struct command command_where;
