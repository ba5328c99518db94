/* saved: what an operator has asked for: pins, and changes to the policy. */
#pragma once

#include "index/index.h"

int index_get_pin(struct index *index, uint64_t ino, struct pinned *ret);

/* NULL deletes it. */
void index_set_pin(struct index *index, uint64_t ino, const struct pinned *pinned);
int index_scan_pins(struct index *index, bool (*visit)(void *arg, uint64_t ino, const struct pinned *pinned),
		    void *arg);

/* A list of texts under a name; empty if none was saved. The caller frees it with g_strfreev(). */
int index_get_saved(struct index *index, const char *name, char ***ret);
void index_put_saved(struct index *index, const char *name, char *const *texts);
