/* verify_pack: `dataset verify` for a packed version, which reads the whole pack from the cold tier. */
#pragma once

#include "verify.h"

/* As dataset_verify(). Damage that is in no file is reported for the path "". */
int verify_pack(struct engine *engine, struct version *version, verdict_fn *report, struct progress *progress,
		struct error *err);
