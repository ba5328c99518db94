/* media_types: content types by file name extension, from the system's table. Any thread may call. */
#pragma once

/* NULL if the table has none for the last part of this key, or if there is no table. */
const char *media_type_of(const char *key);
