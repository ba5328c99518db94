/* fill: fetching the whole of a file, or its start. */
#pragma once

#include "admit.h"

/* Blocks until the file has a whole copy: on the drive that has most of it, if the fill allows that and there
 * is room. With `spreads` or `limit_bytes`, the chunks may instead be on any drives of the fill's tiers. */
int stream_fill(struct file *file, const struct fill *fill, struct error *err);
