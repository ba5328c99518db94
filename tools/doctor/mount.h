/* mount: what a live mount's status shows to be wrong, and then what its worker finds by trying. */
#pragma once

#include "doctor.h"

/* Returns the exit status, which is 0 if there is a mount to speak of. */
int doctor_examine_mount(json_t *rows, const char *given);
