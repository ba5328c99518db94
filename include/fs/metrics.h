/* metrics: `tierfs status` for Prometheus, from an endpoint or a textfile. It has no figures of its own.
 *
 * Privacy  Any local user can reach the endpoint, so it names datasets and jobs only to whoever has the
 * token.
 */
#pragma once

#include "base/json.h"
#include "fs/filesystem.h"

/* The status in the text exposition format. The caller frees it with g_free(). */
char *metrics_render(const json_t *status);

/* Binds the endpoint and tries the textfile, where they are configured. Only a mount's first worker fails. */
int exporter_open(struct filesystem *fs, struct error *err);
void exporter_start(struct filesystem *fs);
/* Call before the tiers close. An unmount takes the textfile away. */
void exporter_close(struct filesystem *fs, bool unmounted);
