/* loads: what each load does. */
#pragma once

#include "bench.h"

extern const struct load bench_loads[];
extern const size_t bench_load_count;
bool load_is_random(const struct load *load);
bool load_is_scan(const struct load *load);
int load_open(const struct trial *trial, uint64_t file, struct error *err);
