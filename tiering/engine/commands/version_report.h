/* version_report: what `dataset list` and `dataset show` print. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"
#include "engine/versions/version.h"

/* These add rows, which tell only of what progress->user may read. */
int dataset_list(struct engine *engine, const char *key, json_t *rows, struct progress *progress,
		 struct error *err);

int dataset_show(struct engine *engine, struct version *version, json_t *rows, struct progress *progress,
		 struct error *err);

/* Sends the lines as findings first, a piece at a time. */
int dataset_send_manifest(struct engine *engine, struct version *version, json_t *rows,
			  struct progress *progress);

json_t *dataset_describe(struct engine *engine, const struct version_header *header, struct version *loaded,
			 const struct caller *user);
