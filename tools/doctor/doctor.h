/* doctor: `tierfs doctor`, and the findings that the checks of a config and of a mount share. */
#pragma once

#include "../client.h"

#include "../command.h"
#include "base/config.h"
#include "base/doctor_rows.h"

/* `off_reason` is one of fs/passthrough.h, or NULL. */
void doctor_add_passthrough(json_t *rows, const char *off_reason);
void doctor_add_resend(json_t *rows, bool resends);

extern const struct command command_doctor;
