/* address: TREE@NAME on a command line, and commands about one. */
#pragma once

#include "dataset.h"

/* A version as the command line names it. It need not exist, and nor need its tree. */
struct address {
	char *directory; /* The nearest one above the tree that is there. */
	char *tree;      /* From that. */
	char *name;
	char *path; /* DIRECTORY/TREE@NAME */
};

void address_clear(struct address *address);

/* `given` is PATH@NAME; or with `name`, only the path. */
int address_parse(const struct command *command, const char *given, const char *name, struct address *ret);

/* The same, but a bare name is another version of the tree of `beside`. */
int address_parse_beside(const struct command *command, const char *given, const struct address *beside,
			 struct address *ret);

/* Takes `order`, which lacks only the address. */
int address_order(const struct address *address, json_t *order, struct progress_bar *progress);

/* For an order that answers with one row. */
int address_ask(const struct address *address, json_t *order, json_t **ret);
/* Gives a temporary copy of the manifest: as much of it as this user may read. */
int address_open(const struct address *address, struct version_header *ret_version_header,
		 struct manifest **ret);

/* Bytes, as orders carry them. */
json_t *dataset_bytes(const char *bytes);
