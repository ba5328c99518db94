/* keys: from store keys to S3 keys. list.c goes the other way. */
#pragma once

#include "s3.h"

/* -ENOENT if the key holds an alias that stands for nothing. */
int s3_resolve(struct s3 *s3, const char *key, GString **ret, struct error *err);
int s3_accepts(struct store *store, const char *key);
