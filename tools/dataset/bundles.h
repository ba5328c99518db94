/* bundles: carrying a version to another site in one file. */
#pragma once

#include "../command.h"

extern const struct command dataset_export_command, dataset_import_command;
