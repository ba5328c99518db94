/* prefetch: fetching what a job seems about to read, judged from the files that it has just closed.
 *
 * An open only marks a miss. A close of a file that missed, or that was prefetched, is queued for one thread,
 * which does the rest. So a mount whose files are all on flash pays next to nothing.
 */
#pragma once

#include "engine/files/file.h"

struct prefetch *prefetch_new(struct engine *engine);
void prefetch_free(struct prefetch *prefetch);
void prefetch_start(struct prefetch *prefetch);
/* Call once the engine is stopping, and before its pools are drained. */
void prefetch_stop(struct prefetch *prefetch);

/* Call when the file's last handle closes. Needs the file's lock. */
void prefetch_note_close(struct file *file);
json_t *prefetch_describe(struct prefetch *prefetch);
