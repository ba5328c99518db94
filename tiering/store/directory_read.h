/* directory_read: reading, listing and stat in the directory store. */
#pragma once

#include "directory.h"

int directory_read(struct store *store, const char *key, const char *version, uint64_t offset_bytes,
		   void *buf, size_t bytes, struct object *ret, struct error *err);
int directory_read_any(struct store *store, const char *key, void *buf, size_t bytes, struct object *ret,
		       struct error *err);
int directory_list(struct store *store, const char *key, store_page_fn *page, void *arg,
		   struct object *ret_marker, struct error *err);
int directory_stat(struct store *store, const char *key, struct object *ret,
		   struct store_details *ret_details, struct error *err);

/* Returns a descriptor for exactly this version of a regular file, or -ESTALE. */
int directory_open_version(struct directory *directory, const char *key, const char *version,
			   struct stat *ret, struct error *err);
int directory_still(struct directory *directory, int fd, const char *key, const char *version,
		    struct error *err);
