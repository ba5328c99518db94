#include "base/machine.h"

#include "scratch.h"

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

static void sizes_grow_with_the_machine(void **state)
{
	static const struct {
		struct machine machine;
		uint64_t memory_bytes;
		struct sizing sizing;
	} rows[] = {
		{{1, GIB}, 512 * MIB, {96, 8, 64, 4}},
		{{4, 1024 * GIB}, 512 * MIB, {96, 8, 64, 4}},
		{{16, 64 * GIB}, 2 * GIB, {96, 16, 64, 8}},
		{{32, 256 * GIB}, 4 * GIB, {128, 32, 128, 16}},
		{{96, 1024 * GIB}, 8 * GIB, {256, 64, 256, 32}},
		{{1024, 16384 * GIB}, 8 * GIB, {256, 64, 256, 32}},
		{{96, 2 * GIB}, 512 * MIB, {96, 8, 64, 4}}, /* A small container on a large node. */
	};
	for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
		assert_int_equal(machine_default_memory_bytes(rows[i].machine), rows[i].memory_bytes);
		struct sizing sizing = machine_sizing(rows[i].machine.cores, rows[i].memory_bytes);
		assert_memory_equal(&sizing, &rows[i].sizing, sizeof(sizing));
	}
}

static void a_small_budget_holds_a_large_machine_back(void **state)
{
	struct sizing large = machine_sizing(96, 64 * MIB), small = machine_sizing(2, 512 * MIB);
	assert_memory_equal(&large, &small, sizeof(large));
}

static void the_least_limit_above_a_cgroup_counts(void **state)
{
	assert_int_equal(g_mkdir_with_parents("job/step", 0755), 0);
	assert_int_equal(mkdir("memory", 0755), 0);
	scratch_write("job/step/memory.max", "max\n");
	assert_int_equal(machine_cgroup_limit_bytes("0::/job/step\n", "."), UINT64_MAX);
	scratch_write("job/memory.max", "3000\n");
	scratch_write("memory.max", "4000\n");
	assert_int_equal(machine_cgroup_limit_bytes("0::/job/step\n", "."), 3000);
	assert_int_equal(machine_cgroup_limit_bytes("0::/\n", "."), 4000);
	/* Version 1 in a container, which is told the host's path and has its own cgroup at the top. */
	scratch_write("memory/memory.limit_in_bytes", "2000\n");
	assert_int_equal(machine_cgroup_limit_bytes("5:cpu,cpuacct:/job\n4:memory:/docker/a:b\n", "."), 2000);
	assert_int_equal(machine_cgroup_limit_bytes("", "."), UINT64_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_grow_with_the_machine),
		cmocka_unit_test(a_small_budget_holds_a_large_machine_back),
		SCRATCH_TEST(the_least_limit_above_a_cgroup_counts),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
