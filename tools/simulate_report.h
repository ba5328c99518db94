/* simulate_report: what `tierfs policy simulate` prints. */
#pragma once

#include "simulate.h"

void findings_print(const struct findings *findings);
void findings_print_json(const struct findings *findings);
