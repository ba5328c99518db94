/* stream_table: which files are being streamed from the cold tier (fetch/stream.h), and ending that. */
#pragma once

#include "file.h"

struct streams *streams_new(void);

void streams_free(struct engine *engine);
/* The content is being replaced or deleted. */
void stream_abandon(struct file *file);
bool stream_is_active(struct file *file);
/* Whether a stream of several chunks has just been opened. */
bool stream_is_opening(struct engine *engine);
