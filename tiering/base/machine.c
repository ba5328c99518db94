#include "base/machine.h"

#include <glib.h>
#include <string.h>
#include <unistd.h>

#define MIB (UINT64_C(1) << 20)
#define MEMORY_BYTES_PER_CORE (128 * MIB)
#define MEMORY_SHARE 32
/* A request is of up to 8 MiB, and the read window may have a quarter of the budget. */
#define MEMORY_BYTES_PER_THREAD (32 * MIB)
/* At 80 MB/s each, the three quarters that may read ahead fill 100 Gb/s. */
#define THREADS_MAX 256
/* Small files need little memory, and two cores can fetch about so many at once. */
#define BUCKET_CONNECTIONS_MIN 96

static uint64_t cgroup_limit_bytes(const char *mount, const char *cgroup, const char *name)
{
	uint64_t least_bytes = UINT64_MAX;
	g_autofree char *above = g_strdup(cgroup);
	for (char *end = above + strlen(above); end; end = strrchr(above, '/')) {
		*end = '\0';
		g_autofree char *path = g_build_filename(mount, above, name, NULL);
		g_autofree char *text = NULL;
		if (g_file_get_contents(path, &text, NULL, NULL) && g_ascii_isdigit(text[0]))
			least_bytes = MIN(least_bytes, g_ascii_strtoull(text, NULL, 10));
	}
	return least_bytes;
}

uint64_t machine_cgroup_limit_bytes(const char *membership, const char *root)
{
	uint64_t least_bytes = UINT64_MAX;
	g_auto(GStrv) lines = g_strsplit(membership, "\n", -1);
	for (char **line = lines; *line; line++) {
		g_auto(GStrv) fields = g_strsplit(*line, ":", 3); /* A number, controllers and a path. */
		if (g_strv_length(fields) < 3 || (fields[1][0] && !g_str_equal(fields[1], "memory")))
			continue;
		g_autofree char *mount = g_build_filename(root, fields[1], NULL);
		uint64_t limit_bytes = cgroup_limit_bytes(
			mount, fields[2], fields[1][0] ? "memory.limit_in_bytes" : "memory.max");
		least_bytes = MIN(least_bytes, limit_bytes);
	}
	return least_bytes;
}

struct machine machine_here(void)
{
	g_autofree char *membership = NULL;
	g_file_get_contents("/proc/self/cgroup", &membership, NULL, NULL);
	uint64_t limit_bytes = machine_cgroup_limit_bytes(membership ?: "", "/sys/fs/cgroup");
	uint64_t memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	return (struct machine){g_get_num_processors(), MIN(memory_bytes, limit_bytes)};
}

uint64_t machine_default_memory_bytes(struct machine machine)
{
	uint64_t bytes = MIN(machine.cores * MEMORY_BYTES_PER_CORE, machine.memory_bytes / MEMORY_SHARE);
	return CLAMP(bytes / MIB * MIB, 512 * MIB, THREADS_MAX * MEMORY_BYTES_PER_THREAD);
}

struct sizing machine_sizing(unsigned cores, uint64_t memory_bytes)
{
	unsigned threads = (unsigned)MIN(MIN(4 * cores, THREADS_MAX), memory_bytes / MEMORY_BYTES_PER_THREAD);
	return (struct sizing){
		.bucket_connections = MAX(threads, BUCKET_CONNECTIONS_MIN),
		.directory_connections = MAX(threads / 4, 8),
		.fuse_threads = MAX(threads, 64),
		.malloc_arenas = MAX(threads / 8, 4),
	};
}
