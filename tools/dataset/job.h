/* job: runs the command of `dataset run` as its caller, who under sudo is the user that ran sudo. */
#pragma once

#include <signal.h>

/* Passes on `signals`, which are blocked and include SIGCHLD. The command starts with the mask `usual`.
 * Returns its status as a shell would. */
int job_run(char **command, const sigset_t *signals, const sigset_t *usual);
