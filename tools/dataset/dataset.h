/* dataset: what the subcommands of `tierfs dataset` share. Functions return an exit status. */
#pragma once

#include "../client.h"
#include "../command.h"
#include "manifest/version_header.h"

#define DATASET_JSON_OPTION(flag) \
	{ \
		"json", 0, 0, G_OPTION_ARG_NONE, &(flag), "Print one JSON object a line", NULL \
	}

extern const struct command command_dataset;
