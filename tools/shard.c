#include "shard.h"

int shard_add(const struct command *command, const char *text, json_t *order)
{
	if (!text)
		return 0;
	g_auto(GStrv) parts = g_strsplit(text, "/", 0);
	guint64 number, count;
	if (g_strv_length(parts) != 2 ||
	    !g_ascii_string_to_unsigned(parts[1], 10, 1, UINT32_MAX, &count, NULL) ||
	    !g_ascii_string_to_unsigned(parts[0], 10, 0, count - 1, &number, NULL))
		return command_misused(
			command, "--shard takes I/N, with I from 0 to N-1, such as 0/8; not '%s'", text);
	return json_object_update_new(
		order, json_pack("{sI,sI}", "shard", (json_int_t)number, "shards", (json_int_t)count));
}
