/* fsck_cold: a directory against the cold tier's. */
#pragma once

#include "findings.h"

int fsck_cold(struct fsck *fsck, const char *directory_key);
