/* heat_table: feeds opens to the heat rule, answers from it, and saves it in batches. */
#pragma once

#include "file.h"

int heat_table_open(struct engine *engine);
void heat_table_free(struct heat_table *heat_table);

struct heat heat_table_stored(struct engine *engine, uint64_t content);
/* The latest, whether or not it is saved. */
struct heat heat_table_content_heat(struct engine *engine, const struct content *content);
void heat_table_read(struct file *file);

/* The clock by which heat ages, and the length of its tick. */
struct heat_time {
	uint64_t tick;
	double tick_s;
};
struct heat_time heat_table_time(struct engine *engine);
/* The same, after moving it on for a read of one of the file's chunks. */
struct heat_time heat_table_tick(struct file *file);

/* The files in a directory and below it, as far as they are listed. */
uint64_t heat_table_tree_files(struct engine *engine, uint64_t directory);
void heat_table_moved(struct engine *engine, uint64_t ino, uint64_t parent);
double heat_table_next_read_s(struct file *file);
/* For a file that asks for room: no hotter than it looked straight after its own read, as heat.h requires. */
double heat_table_newcomer_s(struct file *file);
/* When it was last read, counted in reads of the mount. */
uint64_t heat_table_last_tick(struct file *file);
/* For a file that may not be in memory. */
double heat_table_content_next_read_s(struct engine *engine, const struct content *content);

int heat_table_save(struct engine *engine, struct error *err);
/* Saves in the background. */
void heat_table_save_soon(struct engine *engine);
