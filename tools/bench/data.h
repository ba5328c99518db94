/* data: the files that loads read. */
#pragma once

#include "bench.h"

/* The caller frees these two. */
char *data_path(const struct trial *trial, uint64_t file);
char *data_folder_path(const struct trial *trial, uint64_t folder);

/* Makes the folders, and the files unless the load writes its own. Returns 1, or 0 if they were there. */
int data_prepare(const struct trial *trial, struct error *err);

/* Writes one file of bytes that do not compress. `buffer` holds a piece, and is changed. */
int data_write(const char *path, uint64_t bytes, bool sync, char *buffer, struct error *err);

/* A piece of random bytes, with room to align a direct read. The caller frees it with free(). */
char *data_new_buffer(void);
int data_remove(const struct trial *trial, struct error *err);
