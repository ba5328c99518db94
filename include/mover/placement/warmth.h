/* warmth: feeds opens to the heat rule, answers from it, and saves it in batches. */
#pragma once

#include "mover/reading/files.h"

int warmth_open(struct tiers *tiers);
void warmth_free(struct warmth *warmth);

struct heat warmth_stored(struct tiers *tiers, uint64_t content);
/* The latest, whether or not it is saved. */
struct heat warmth_content_heat(struct tiers *tiers, const struct content *content);
void warmth_read(struct file *file);
/* The files in a directory and below it, as far as they are listed. */
uint64_t warmth_tree_files(struct tiers *tiers, uint64_t directory);
void warmth_moved(struct tiers *tiers, uint64_t ino, uint64_t parent);
double warmth_next_read_s(struct file *file);
/* For a file that asks for room: no hotter than it looked straight after its own read, as heat.h requires. */
double warmth_newcomer_s(struct file *file);
/* When it was last read, counted in reads of the mount. */
uint64_t warmth_last_tick(struct file *file);
/* For a file that may not be in memory. */
double warmth_content_next_read_s(struct tiers *tiers, const struct content *content);

/* Files that have been open for held_after are read without our seeing it, so they count as read now. */
void warmth_read_open_files(struct tiers *tiers);
int warmth_save(struct tiers *tiers, struct error *err);
/* Saves in the background. */
void warmth_save_soon(struct tiers *tiers);
