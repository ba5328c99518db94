/* view: the figures that one frame of `top` shows. */
#pragma once

#include "top.h"

/* What happened between two readings. If the worker is new, that is since it started. */
json_t *top_view(const json_t *before, const json_t *now);
