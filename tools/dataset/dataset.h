/* dataset: what the subcommands of `tierfs dataset` share. Functions return an exit status. */
#pragma once

#include "../client.h"
#include "manifest/version_header.h"

extern const struct command dataset_create_command, dataset_list_command, dataset_show_command,
	dataset_diff_command, dataset_verify_command, dataset_delete_command, dataset_request_command,
	dataset_release_command, dataset_run_command, dataset_export_command, dataset_import_command;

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
int address_open(const struct address *address, struct version_header *ret_version_header,
		 struct manifest **ret);

/* Bytes, as orders carry them. */
json_t *dataset_bytes(const char *bytes);
void dataset_print_json(const json_t *object);
