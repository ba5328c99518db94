/* dataset: what the subcommands of `tierfs dataset` share. Functions return an exit status. */
#pragma once

#include "../client.h"
#include "../command.h"
#include "manifest/version_header.h"

#define DATASET_JSON_OPTION(flag) \
	{ \
		"json", 0, 0, G_OPTION_ARG_NONE, &(flag), "Print one JSON object a line", NULL \
	}

/* A version as the command line names it. It need not exist, and nor need its tree. */
struct address {
	char *directory; /* The nearest one above the tree that is there. */
	char *tree;      /* From that. */
	char *name;
	char *path; /* DIRECTORY/TREE@NAME */
};

extern const struct command command_dataset;
