/* scrub: `tierfs scrub`. */
#pragma once

#include "command.h"

extern const struct command command_scrub;
