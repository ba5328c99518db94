/* exporter: the two ways out for the metrics: an HTTP endpoint, and a file for node_exporter's collector. */
#pragma once

#include "filesystem.h"

/* Binds the endpoint and tries the textfile, where they are configured. Only a mount's first worker fails. */
int exporter_open(struct filesystem *fs, struct error *err);

void exporter_start(struct filesystem *fs);

/* Call before the engine closes. An unmount takes the textfile away. */
void exporter_close(struct filesystem *fs, bool unmounted);
