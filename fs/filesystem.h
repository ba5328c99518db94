/* filesystem: one worker's state. Each part is made before requests are taken, and outlives them. */
#pragma once

#include "fs/kernel.h"
#include "open_table.h"

#include <string.h>

struct filesystem {
	const struct config *config;
	const char *mountpoint;
	struct engine *engine;
	struct open_table_memory *memory;
	struct open_table *table;
	int device;
	const char *passthrough_off; /* Why the daemon serves every file, or NULL. */

	struct fuse_session *session;
	struct loop *loop;
	struct requests *requests;
	struct resend *resend;
	struct notifier *notifier;
	struct control *control;
	struct stop *stop;
	struct controlfile *controlfile;
	struct waits *waits;
	struct exporter *exporter;
	struct image_keeper *image_keeper;
	atomic_uint readahead_kb; /* As this worker last set it, or 0. */
	int64_t started_ns;       /* On the steady clock. */
};

static inline bool filesystem_is_for_root_only(const struct filesystem *fs)
{
	return fs->config->fuse_options && strstr(fs->config->fuse_options, "allow_root");
}

/* Whether the kernel can send unanswered requests again, to the next worker. */
static inline bool filesystem_resends(const struct filesystem *fs)
{
	return kernel_offers(fs->memory->init) & KERNEL_RESEND;
}
