/* metrics: `tierfs status` for Prometheus, from an endpoint or a textfile. It has no figures of its own.
 *
 * Privacy  Any local user can reach the endpoint, so it names datasets and jobs only to whoever has the
 * token.
 */
#pragma once

#include <jansson.h>

/* The status in the text exposition format. The caller frees it with g_free(). */
char *metrics_render(const json_t *status);
