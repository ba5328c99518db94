/* simulate_report: what `tierfs policy simulate` prints. */
#pragma once

#include "simulate.h"

void simulated_print(const struct simulated *findings);
void simulated_print_json(const struct simulated *findings);
