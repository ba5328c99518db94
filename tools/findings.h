/* findings: prints what scrub, fsck and recover find (F of fs/protocol.h), a line each on stdout. */
#pragma once

#include "base/json.h"

#include <glib.h>

struct findings {
	gboolean json;
	long long count, repaired;
	void (*take)(struct findings *findings, const json_t *finding); /* NULL for findings_add(). */
};

#define FINDINGS_OPTION(findings) \
	{ \
		"json", 0, 0, G_OPTION_ARG_NONE, &(findings).json, "Print one JSON object for each finding", \
			NULL \
	}

void findings_add(struct findings *findings, const json_t *finding);
/* Says how many there were, and returns the exit status: 0 unless one is unrepaired. */
int findings_conclude(const struct findings *findings);
