/* machine: how much of everything a mount takes, unless a setting says. It grows with the machine, so that a
 * large node fills its link without tuning, and a small one is not crowded. */
#pragma once

#include <stdint.h>

struct machine {
	unsigned cores;
	uint64_t memory_bytes;
};

struct sizing {
	unsigned bucket_connections,
		directory_connections; /* The read window is as wide as these can fill. */
	unsigned fuse_threads, malloc_arenas;
};

/* Its memory is what this process's cgroups allow. */
struct machine machine_here(void);
/* The least limit on the way up from each cgroup in `membership`, which is as in /proc/self/cgroup. `root` is
 * where cgroups are mounted. UINT64_MAX if there is none. */
uint64_t machine_cgroup_limit_bytes(const char *membership, const char *root);

/* The rule itself is pure. `memory_bytes` is the mount's budget, which every thread's buffer has to fit. */
uint64_t machine_default_memory_bytes(struct machine machine);
struct sizing machine_sizing(unsigned cores, uint64_t memory_bytes);
