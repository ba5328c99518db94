#include "absence.h"

#include "base/scope.h"
#include "disks.h"
#include "index/index.h"
#include "marker.h"
#include "tier_record.h"

#include <fcntl.h>

static bool absence_is_unreadable(const char *directory)
{
	g_autofree char *path = g_build_filename(directory, MARKER_NAME, NULL);
	char byte;
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	return (fd < 0 || read(fd, &byte, 1) < 0) && disks_error_is_sickness(-errno);
}

/* Unless `strictly`, a disk that is known only from the last mount may have been given up. */
static int absence_check(const struct config *config, const char *role, const char *path, bool strictly,
			 struct error *err)
{
	TRY(disks_check_mounted(role, path, err));
	return config->discard_unflushed && !strictly ? 0 : tier_record_check_disk(config, path, err);
}

int absence_survey(const struct config *config, struct absences *ret, struct error *err)
{
	g_autofree char *database = g_build_filename(config->index_path, "db", NULL);
	bool may_do_without = !config->recovering && !config->relocating && index_exists(database);
	*ret = (struct absences){0};
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		const struct config_local *local = &config->local[tier];
		g_autofree char *role = g_strconcat(tier_name(tier), " tier", NULL);
		unsigned present = 0;
		for (unsigned i = 0; may_do_without && i < local->drives; i++) {
			ret->away[tier][i] = absence_check(config, role, local->paths[i], true, NULL) < 0 ||
					     absence_is_unreadable(local->paths[i]);
			present += !ret->away[tier][i];
		}
		for (unsigned i = 0; !present && i < local->drives; i++) {
			ret->away[tier][i] = false;
			TRY(absence_check(config, role, local->paths[i], false, err));
		}
	}
	return absence_check(config, "index", config->index_path, false, err);
}
