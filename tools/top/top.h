/* top: two readings of `tierfs status` become a view, which is what --json prints and the screen shows. */
#pragma once

#include "../client.h"
#include "../command.h"

static inline double top_number(const json_t *object, const char *field)
{
	return json_number_value(json_object_get(object, field));
}

extern const struct command command_top;
