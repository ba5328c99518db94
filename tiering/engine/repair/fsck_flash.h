/* fsck_flash: a file against its copy, and the tiers' folders against the index. */
#pragma once

#include "findings.h"

int fsck_copy(struct fsck *fsck, const struct inode *inode, const struct content *content);

int fsck_flash(struct fsck *fsck);
