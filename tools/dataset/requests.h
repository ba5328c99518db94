/* requests: keeping a version on flash: until it is released, for a time, or for the life of a command. */
#pragma once

#include "../command.h"

extern const struct command dataset_request_command, dataset_release_command, dataset_run_command;
