/* fill: fetching the whole of a file. */
#pragma once

#include "admit.h"

/* Blocks until the file has a whole copy: on the tier of its partial one, if there is room there. */
int stream_fill(struct file *file, const struct fill *fill, struct error *err);
