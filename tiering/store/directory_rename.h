/* directory_rename: moves a whole tree in the directory store, with one rename(2). */
#pragma once

#include "directory.h"

int directory_rename(struct store *store, const char *from_key, const char *to_key, struct error *err);
