/* top: two readings of `tierfs status` become a view, which is what --json prints and the screen shows. */
#pragma once

#include "../client.h"

/* What happened between two readings. If the worker is new, that is since it started. */
json_t *top_view(const json_t *before, const json_t *now);
/* At most 80 columns. The lists are cut to fit `lines`. The caller frees it with g_free(). */
char *top_draw(const json_t *view, unsigned lines);

static inline double top_number(const json_t *object, const char *field)
{
	return json_number_value(json_object_get(object, field));
}
