/* fsck: `tierfs fsck`. */
#pragma once

#include "command.h"

extern const struct command command_fsck;
