/* pending: what the cold tier was seen to hold, and the work that outlives a worker. */
#pragma once

#include "index/index.h"

int index_get_cold_record(struct index *index, const char *key, struct cold_record *ret);
void index_put_cold_record(struct index *index, const char *key, const struct cold_record *seen);
void index_delete_cold_record(struct index *index, const char *key);

/* The keys directly in a directory, after `after_key` unless that is NULL. */
int index_scan_cold_records(struct index *index, const char *directory_key, const char *after_key,
			    bool (*visit)(void *arg, const char *key), void *arg);
int index_get_queued(struct index *index, const char *key, struct queued *ret);
void index_put_queued(struct index *index, const char *key, const struct queued *queued);
void index_delete_queued(struct index *index, const char *key);

/* The keys that begin with `prefix`, after `after_key` unless that is NULL. */
int index_scan_queued(struct index *index, const char *prefix, const char *after_key,
		      bool (*visit)(void *arg, const char *key, const struct queued *queued), void *arg);
void index_put_stale(struct index *index, uint64_t ino, const char *name);
void index_delete_stale(struct index *index, uint64_t id);
int index_scan_stale(struct index *index, uint64_t after_id,
		     bool (*visit)(void *arg, uint64_t id, const struct stale *stale), void *arg);
void index_put_answered(struct index *index, uint64_t slot, const struct answered *answered);
int index_scan_answered(struct index *index, void (*visit)(void *arg, const struct answered *answered),
			void *arg);
