/* delay: how long write-back leaves a file alone, where a rule has a say. */
#pragma once

#include "engine/core/engine.h"

/* When the change to `inode` under `key` is due by its rule, or 0 if no rule says. CONFIG_NEVER_NS for
 * scratch.
 *
 * Only a file that the cold tier has never had is scratch. Holding back any other would leave a stale version
 * there, or keep a rename's source waiting. */
int64_t delay_due_ns(struct engine *engine, const char *key, const struct queued *queued,
		     const struct inode *inode);
/* Whether a queued key is a scratch file's. */
bool delay_is_scratch(struct engine *engine, const char *key, const struct queued *queued);
bool delay_inode_is_scratch(struct engine *engine, const struct inode *inode);
