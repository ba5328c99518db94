/* query: the answers to protocol.h's extended attributes. */
#pragma once

#include "filesystem.h"

#include <jansson.h>

/* Answers the query that an extended attribute's name makes. The caller frees the text. */
int query_answer(struct filesystem *fs, uint64_t ino, const char *name, uint32_t uid, char **ret);

/* The object of `tierfs status`, with what that user may see. */
json_t *query_status(struct filesystem *fs, uint32_t uid);

/* No process has this uid, so it sees no names. */
#define CONTROL_NOBODY UINT32_MAX
