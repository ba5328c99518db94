#include "drive_setup.h"

#include "engine/core/health.h"

#include <fcntl.h>

void drive_setup_fill_marker(struct drive *drive, const struct meta *meta, struct marker *marker)
{
	struct engine *engine = drive->engine;
	g_strlcpy(marker->role, tier_name(drive->tier), sizeof(marker->role));
	g_strlcpy(marker->node, engine->node, sizeof(marker->node));
	g_strlcpy(marker->cold, meta->cold, sizeof(marker->cold));
	g_strlcpy(marker->index, engine->config->index_path, sizeof(marker->index));
}

int drive_setup_measure(struct drive *drive, struct error *err)
{
	struct local_space space = {0};
	struct stat directory;
	int r = fstat(drive->local->fd, &directory) < 0 ? -errno : local_space(drive->local, &space);
	if (r < 0)
		return error_sys(err, r, "cannot measure %s", drive->path);
	drive->disk = directory.st_dev;
	drive->disk_bytes = space.total_bytes;
	drive->handover->mount_id = local_mount_id(drive->local->fd, "");
	return 0;
}

void drive_setup_leave_away(struct drive *drive, const char *why)
{
	struct local *local = drive->local = g_new(struct local, 1);
	*local = (struct local){
		.path = g_build_filename(drive->path, LOCAL_COPIES, NULL),
		.fd = open("/dev/null", O_RDONLY | O_CLOEXEC),
		.has_leases = true,
	};
	g_autofree char *cause = g_strdup_printf("%s %s", drive->path, why);
	health_fail(drive, cause);
}
