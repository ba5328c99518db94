/* contents: contents, their local copies, and heat. */
#pragma once

#include "index/index.h"

int index_get_content(struct index *index, uint64_t id, struct content *ret);
void index_add_content(struct index *index, const struct content *content);
void index_put_content(struct index *index, const struct content *content);
void index_delete_content(struct index *index, const struct content *content);
int index_scan_unflushed(struct index *index, index_id_fn *visit, void *arg);

/* Contents with a copy on this drive, in a shuffled order, from the place `from` (0 is the first). */
int index_scan_residents(struct index *index, unsigned drive, uint64_t from,
			 bool (*visit)(void *arg, uint64_t id, uint64_t stamp), void *arg);

/* The place from which that scan goes on after this content. */
uint64_t index_resident_place(uint64_t id);

/* Heat records are the policy's own, by content id or by directory. */
int index_get_heat(struct index *index, uint64_t content, GBytes **ret);
void index_put_heat(struct index *index, uint64_t content, const void *record, size_t bytes);
void index_put_directory_heat(struct index *index, uint64_t ino, const void *record, size_t bytes);
int index_scan_directory_heat(struct index *index,
			      void (*visit)(void *arg, uint64_t ino, const void *record, size_t bytes),
			      void *arg);
