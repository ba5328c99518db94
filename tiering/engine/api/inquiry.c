#include "engine/inquiry.h"

#include "engine/core/health.h"
#include "engine/core/marker.h"
#include "engine/mount/status.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>

bool engine_is_read_only(struct engine *engine)
{
	return engine->read_only;
}

bool engine_is_stopping(struct engine *engine)
{
	return engine->stopping;
}

bool engine_cold_is_failing(struct engine *engine)
{
	return health_is_failing(engine, TIER_COLD, NULL);
}

void engine_check_alive(struct engine *engine)
{
	TRANSACTION(engine->index);
}

bool engine_is_on_overlayfs(struct engine *engine)
{
	struct statfs disk;
	FOR_EACH_DRIVE (drive, engine)
		if (fstatfs(drive->local->fd, &disk) == 0 && disk.f_type == OVERLAYFS_SUPER_MAGIC)
			return true;
	return false;
}

bool engine_hot_has_leases(struct engine *engine)
{
	FOR_EACH_DRIVE_OF (drive, engine, TIER_HOT)
		if (drive->local->has_leases)
			return true;
	return false;
}

int engine_open_hot_sample(struct engine *engine)
{
	int fd = -1;
	FOR_EACH_DRIVE_OF (drive, engine, TIER_HOT) {
		g_autofree char *path = g_build_filename(drive->path, MARKER_NAME, NULL);
		fd = fd < 0 ? open(path, O_RDONLY | O_CLOEXEC) : fd;
	}
	return fd;
}

json_t *engine_status(struct engine *engine, bool names)
{
	return status_of_mount(engine, names);
}

int engine_where(struct engine *engine, uint64_t ino, json_t **ret)
{
	return status_of_file(engine, ino, ret);
}
