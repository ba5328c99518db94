/* draw: drawing one frame of `top`. */
#pragma once

#include "top.h"

/* At most 80 columns. The lists are cut to fit `lines`. The caller frees it with g_free(). */
char *top_draw(const json_t *view, unsigned lines);
