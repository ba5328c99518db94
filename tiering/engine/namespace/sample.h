/* sample: finding out with a few requests which files of a directory have no attributes of their own.
 *
 * One program uploads a dataset, in one stretch of time. So if the oldest and the newest of some files have
 * no mode and owner, those between them are presumed to have none either, and are shown with the defaults.
 * That decides only what is shown: a file's object is always asked before its bytes are given out (I10).
 */
#pragma once

#include "engine/core/engine.h"

struct sampler *sampler_new(void);

/* A directory of fewer files, which shows no sign of attributes, is sampled only now and then. */
#define SAMPLE_FILES_WORTHWHILE 32

/* Whether the directory has to be sampled before its files are shown. */
bool sample_is_due(struct engine *engine, const struct inode *directory);
/* Whether a file whose attributes are not known may be shown as it is, once no sample is due. */
bool sample_presumes(const struct inode *directory, const struct inode *file);

/* Blocks. */
int sample_run(struct engine *engine, uint64_t directory, struct error *err);
