#include "dataset.h"

#include "bundles.h"
#include "compare.h"
#include "requests.h"
#include "versions.h"

static int dataset_run(char **arguments)
{
	static const struct command *const subcommands[] = {
		&dataset_create_command,
		&dataset_list_command,
		&dataset_show_command,
		&dataset_diff_command,
		&dataset_verify_command,
		&dataset_delete_command,
		&dataset_request_command,
		&dataset_release_command,
		&dataset_run_command,
		&dataset_export_command,
		&dataset_import_command,
		&dataset_pack_command,
		NULL,
	};
	return command_dispatch(&command_dataset, subcommands, arguments);
}

const struct command command_dataset = {
	.name = "dataset",
	.operands = "SUBCOMMAND ...",
	.summary = "Freeze, stage and ship versions of a dataset",
	.run = dataset_run,
};
