/* worker: the process that serves a mount, until it is told to stop or the mount ends. */
#pragma once

#define OWN_PROGRAM "/proc/self/exe"

/* The exit status of a worker that asks to be replaced. */
#define WORKER_EXIT_AGAIN 75
/* That of the last worker, when it stopped in good order but could not write everything back. */
#define WORKER_EXIT_UNFLUSHED 76

/* The hidden `tierfs worker` command, with the arguments after that word. Returns the exit status. */
int worker_main(char **arguments);
