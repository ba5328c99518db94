/* shard: --shard I/N, with which each of N nodes takes its part of some files. */
#pragma once

#include "client.h"

#define SHARD_OPTION(text) \
	{ \
		"shard", 0, 0, G_OPTION_ARG_FILENAME, (text), \
			"Only every Nth file in name order, from file I (0 is the first)", "I/N" \
	}

/* Adds it to an order, unless `text` is NULL. Returns an exit status. */
int shard_add(const struct command *command, const char *text, json_t *order);
