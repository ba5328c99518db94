/* list_ahead: when a job keeps waiting for old listings, lists the directories around it in parallel.
 *
 * Each wait buys a fixed number of listings, so a job's start takes a few round trips, and a stray command
 * does not have a whole bucket listed.
 */
#pragma once

#include "engine/core/engine.h"

struct list_ahead *list_ahead_new(void);
void list_ahead_free(struct list_ahead *ahead);

/* A call is about to wait because this directory's listing is past the bound. */
void list_ahead_note_wait(struct engine *engine, uint64_t ino);
