/* checkup: what `tierfs doctor` finds out about disks, stores and the clock, for a config or a live mount.
 *
 * Each finding is appended to `rows` as {"check", "level", "text"}, with "fix" unless its level is ok.
 * Nothing that a check writes outlasts it.
 */
#pragma once

#include "mover/tiers.h"

enum checkup_level {
	CHECKUP_OK,
	CHECKUP_SKIPPED,
	CHECKUP_WARNING, /* It works, but worse than it could. */
	CHECKUP_PROBLEM,
};

void checkup_add(json_t *rows, const char *check, enum checkup_level level, const char *fix,
		 const char *format, ...) G_GNUC_PRINTF(5, 6);
/* A problem, from a message of error.h. `fix` is for one that names no next step. */
void checkup_add_error(json_t *rows, const char *check, const char *fix, const struct error *err);

/* `tiers` is NULL unless it is mounted. Space and speed; then credentials, access and the clock. */
void checkup_disks(json_t *rows, const struct config *config, struct tiers *tiers);
void checkup_stores(json_t *rows, const struct config *config, struct tiers *tiers);
