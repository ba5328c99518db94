/* directory_fill: gets a file's bytes into its stage. */
#pragma once

#include "directory.h"

/* Copies into an empty file, keeping holes. -EAGAIN if the source is too short. `within` says that both
 * files are in the store, so the filesystem may be able to copy by itself. */
int directory_fill(struct directory *directory, const struct store_change *change, int from_fd, int to_fd,
		   uint64_t size_bytes, bool within, struct error *err);

/* Copies a source from `start_bytes`, where a chunk begins, to `to_bytes` of `to_fd`. Sets its chunk_sums. */
int directory_fill_from(struct directory *directory, const struct store_change *change,
			const struct store_source *source, uint64_t start_bytes, int to_fd, uint64_t to_bytes,
			struct error *err);

/* -ECANCELED if the change is no longer wanted. */
int directory_proceed(struct directory *directory, const struct store_change *change, uint64_t sent_bytes,
		      struct error *err);
