/* worker: the process that serves a mount, until it is told to stop or the mount ends. */
#pragma once

/* The exit status of a worker that asks to be replaced. */
#define WORKER_EXIT_AGAIN 75

/* The hidden `tierfs worker` command, with the arguments after that word. Returns the exit status. */
int worker_main(char **arguments);
