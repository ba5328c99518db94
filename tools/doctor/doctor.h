/* doctor: its two patients. Both append findings as base/doctor_rows.h has them. */
#pragma once

#include "../client.h"

#include "base/config.h"
#include "base/doctor_rows.h"

/* `mountpoint` may be NULL. In local-only mode this takes the network from the process for good. */
void doctor_examine_config(json_t *rows, const struct config *config, const char *mountpoint);
/* Returns the exit status, which is 0 if there is a mount to speak of. */
int doctor_examine_mount(json_t *rows, const char *given);

/* `off_reason` is one of fs/passthrough.h, or NULL. */
void doctor_add_passthrough(json_t *rows, const char *off_reason);
void doctor_add_resend(json_t *rows, bool resends);
