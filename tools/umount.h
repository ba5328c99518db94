/* umount: `tierfs umount`. */
#pragma once

#include "command.h"

extern const struct command command_umount;

/* The program as UMOUNT_HELPER. `arguments` starts with the program's name. Returns the exit status. */
int umount_helper_main(char **arguments);
