/* planner: each plan's thread, which stages files a little ahead of their readers. */
#pragma once

#include "plan_state.h"

/* Starts the plan's thread, which frees it in the end. Needs the lock. */
int planner_start(struct plan *plan, struct error *err);
/* Has its thread take another turn. Needs the lock. */
void planner_stir(struct plan *plan);
/* Takes it off the list, and has its thread end. Needs the lock. */
void planner_cancel(struct plan *plan);
