/* compare: comparing a version with another, and with what the cold tier holds. */
#pragma once

#include "../command.h"

extern const struct command dataset_diff_command, dataset_verify_command;
