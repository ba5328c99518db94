#pragma once

/* Waits until the cold tier has everything written under the paths. Returns the exit status. */
int flush_paths(char *const *paths);
