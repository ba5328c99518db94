/* umount: `tierfs umount`. */
#pragma once

#include "command.h"

extern const struct command command_umount;
