/* rebuild: the steps of `tierfs recover`. Each can be done twice. */
#pragma once

#include "engine/hooks.h"
#include "engine/progress.h"

int rebuild_run(struct config *config, const char *node, bool force, const struct engine_hooks *hooks,
		struct progress *progress, struct error *err);
