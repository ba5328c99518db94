#include "tier_setup.h"

#include "engine/core/health.h"

#include <fcntl.h>

void tier_fill_marker(struct engine *engine, enum tier tier, const struct meta *meta, struct marker *marker)
{
	g_strlcpy(marker->role, tier_name(tier), sizeof(marker->role));
	g_strlcpy(marker->node, engine->node, sizeof(marker->node));
	g_strlcpy(marker->cold, meta->cold, sizeof(marker->cold));
	g_strlcpy(marker->index, engine->config->index_path, sizeof(marker->index));
}

int tier_measure(struct engine *engine, enum tier tier, struct error *err)
{
	const struct config_local *config = &engine->config->local[tier];
	struct local_space space;
	int r = local_space(engine->tier[tier].local, &space);
	if (r < 0)
		return error_sys(err, r, "cannot measure %s", config->path);
	engine->tier[tier].capacity_bytes = units_amount_bytes(config->capacity, space.total_bytes);
	engine->handover->local[tier].mount_id = local_mount_id(engine->tier[tier].local->fd, "");
	return 0;
}

void tier_leave_away(struct engine *engine, enum tier tier)
{
	struct local *local = engine->tier[tier].local = g_new(struct local, 1);
	*local = (struct local){
		.path = g_build_filename(engine->config->local[tier].path, LOCAL_COPIES, NULL),
		.fd = open("/dev/null", O_RDONLY | O_CLOEXEC),
		.has_leases = true,
	};
	g_autofree char *cause = g_strdup_printf("%s is not as it was before the restart", local->path);
	health_fail(engine, tier, cause);
}
