/* verify: finding damage, and remembering it until the index is rebuilt. */
#pragma once

#include "index/index.h"

/* Whether a directory that is no index holds parts of one. */
bool index_has_remains(const char *path);

/* Reads every row. -EBADMSG if any is damaged. */
int index_verify(struct index *index, struct error *err);

/* Whether a read has met damage, in this process or an earlier one. */
bool index_is_damaged(struct index *index);

/* Says that the index at `path` is damaged and what to do. Returns -EBADMSG. */
int index_refuse(const char *path, const char *cause, struct error *err);

/* How far this process has synced it. No later opening finds it short of that. */
uint64_t index_synced_position(struct index *index);
