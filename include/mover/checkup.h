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

/* Space and speed. `tiers` is NULL unless it is mounted. */
void checkup_disks(json_t *rows, const struct config *config, struct tiers *tiers);
/* Credentials and access. `role` is "cold" or the like. With `writes`, a remote store gets a small object. */
void checkup_store(json_t *rows, const char *role, struct store *store, bool writes);
/* Against the store's server if that has answered, and otherwise as far as the kernel knows. `store` may be
 * NULL. */
void checkup_clock(json_t *rows, const struct store *store);

/* All of those, from inside the worker: with its credentials, and under its sandbox. */
void checkup_mounted(json_t *rows, struct tiers *tiers);
