/* doctor_rows: what `tierfs doctor` finds. Each is appended to `rows` as {"check", "level", "text"}, with
 * "fix" unless its level is ok. Nothing that a check writes outlasts it.
 */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <jansson.h>

enum doctor_level {
	DOCTOR_OK,
	DOCTOR_SKIPPED,
	DOCTOR_WARNING, /* It works, but worse than it could. */
	DOCTOR_PROBLEM,
};

void doctor_add(json_t *rows, const char *check, enum doctor_level level, const char *fix, const char *format,
		...) G_GNUC_PRINTF(5, 6);

/* A problem, from a message of error.h. `fix` is for one that names no next step. */
void doctor_add_error(json_t *rows, const char *check, const char *fix, const struct error *err);
