/* filesystem: one worker's state. Each part is made before requests are taken, and outlives them. */
#pragma once

#include "fs/table.h"
#include "mover/tiers.h"

struct filesystem {
	const struct config *config;
	const char *mountpoint;
	struct tiers *tiers;
	struct table_memory *shared;
	struct table *table;
	int device;
	const char *passthrough_off; /* Why the daemon serves every file, or NULL. */

	struct fuse_session *session;
	struct loop *loop;
	struct requests *requests;
	struct replay *replay;
	struct notifier *notifier;
	struct control *control;
	struct waits *waits;
	struct exporter *exporter;
	int64_t started_ns; /* On the steady clock. */
};
