/* versions: making, listing, showing and deleting versions. */
#pragma once

#include "../command.h"

extern const struct command dataset_create_command, dataset_pack_command, dataset_list_command,
	dataset_show_command, dataset_delete_command;
