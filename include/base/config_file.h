/* config_file: reads the INI file. Every message names its line. */
#pragma once

#include "base/config.h"

/* Relative paths are taken from the file's directory. */
int config_load(struct config *config, const char *path, struct error *err);
