/* The heat of chunks, with one tier whose victims are chosen as the mount's are. */
#include "policy/chunk_heat.h"
#include "policy/victims.h"

#include <glib.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define FILES 2
/* Records of 8 KiB. */
#define READS_PER_CHUNK UINT64_C(128)

struct flash {
	uint64_t chunks, room, tick;
	GRand *random;
	struct chunk_heat *heat[FILES];
	uint64_t held_chunks[FILES];
	GHashTable *held; /* Chunks are numbered through all the files. */
	GArray *residents;
	uint64_t reads, hits, writes;
};

static struct flash flash_new(uint64_t chunks, uint64_t room, uint32_t seed)
{
	return (struct flash){chunks,
			      room,
			      0,
			      g_rand_new_with_seed(seed),
			      {chunk_heat_new(chunks, room), chunk_heat_new(chunks, room)},
			      .held = g_hash_table_new(NULL, NULL),
			      .residents = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
}

static void flash_clear(struct flash *flash)
{
	for (int file = 0; file < FILES; file++)
		chunk_heat_free(flash->heat[file]);
	g_rand_free(flash->random);
	g_hash_table_unref(flash->held);
	g_array_unref(flash->residents);
}
#define FLASH __attribute__((cleanup(flash_clear))) struct flash

static uint64_t flash_draw(struct flash *flash, uint64_t below)
{
	return (uint64_t)g_rand_int_range(flash->random, 0, (int32_t)below);
}

static void flash_sample(void *arg, struct victim_sample *sample)
{
	struct flash *flash = arg;
	while (!victim_sample_is_full(sample)) {
		uint64_t place = flash_draw(flash, flash->residents->len);
		uint64_t id = g_array_index(flash->residents, uint64_t, place);
		double ticks = chunk_heat_next_read_ticks(flash->heat[id / flash->chunks], id % flash->chunks,
							  flash->tick);
		victim_sample_add(sample, &(struct victim){place, 1, 0, ticks});
	}
}

static void flash_judged(void *arg, const struct victim_sample *sample, bool wins)
{
	struct flash *flash = arg;
	if (!wins)
		return;
	uint64_t id = g_array_index(flash->residents, uint64_t, sample->first.id);
	g_hash_table_remove(flash->held, GSIZE_TO_POINTER(id));
	flash->held_chunks[id / flash->chunks]--;
	g_array_remove_index_fast(flash->residents, (unsigned)sample->first.id);
}

static void flash_read(struct flash *flash, uint64_t id)
{
	uint64_t file = id / flash->chunks;
	struct chunk_read read = {id % flash->chunks, ++flash->tick,
				  g_hash_table_contains(flash->held, GSIZE_TO_POINTER(id)),
				  flash->held_chunks[file]};
	struct newcomer newcomer = {.next_read_s = chunk_heat_read(flash->heat[file], &read)};
	flash->reads++;
	flash->hits += read.hit;
	if (read.hit ||
	    (flash->residents->len == flash->room &&
	     (isinf(newcomer.next_read_s) ||
	      !victims_choose(&newcomer, 1, &(struct residents){flash_sample, flash_judged, flash}))))
		return;
	g_hash_table_add(flash->held, GSIZE_TO_POINTER(id));
	g_array_append_val(flash->residents, id);
	chunk_heat_keep(flash->heat[file], read.chunk);
	flash->held_chunks[file]++;
	flash->writes++;
}

/* These two return the hit ratio, and leave their writes in flash->writes. */
static double sample(struct flash *flash, uint64_t first, uint64_t chunks, uint64_t reads)
{
	flash->reads = flash->hits = flash->writes = 0;
	while (flash->reads < reads)
		flash_read(flash, first + flash_draw(flash, chunks));
	return (double)flash->hits / (double)flash->reads;
}

static double scan(struct flash *flash, uint64_t first, uint64_t chunks)
{
	flash->reads = flash->hits = flash->writes = 0;
	while (flash->reads < chunks)
		flash_read(flash, first + flash->reads);
	return (double)flash->hits / (double)flash->reads;
}

static void uniform_sampling_keeps_a_fixed_share(void **state)
{
	static const struct {
		uint64_t chunks, sampled, room;
	} cases[] = {{32, 32, 16},     {200, 200, 100},  {400, 400, 300},
		     {1000, 1000, 20}, {2000, 200, 100}, {1000, 1000, 250}};
	for (unsigned i = 0; i < 3 * G_N_ELEMENTS(cases); i++) {
		uint64_t sampled = cases[i / 3].sampled, room = cases[i / 3].room;
		FLASH flash = flash_new(cases[i / 3].chunks, room, i);
		while (flash.residents->len < room)
			sample(&flash, 0, sampled, 1);
		for (int pass = 0; pass < 3; pass++) {
			double ratio = sample(&flash, 0, sampled, sampled * READS_PER_CHUNK);
			assert_true(ratio > (double)room / (double)sampled - 0.025);
			assert_in_range(flash.writes, 0, sampled / 50);
		}
	}
}

static void sampling_a_huge_file_writes_nothing_in_little_memory(void **state)
{
	FLASH flash = flash_new(10 << 20, 100, 1);
	sample(&flash, 0, flash.chunks, 200000);
	assert_int_equal(flash.writes, 100);
	assert_in_range(chunk_heat_memory_bytes(flash.heat[0]), 0, 9 << 20);
	sample(&flash, 5 << 20, 25, 25 * READS_PER_CHUNK);
	assert_true(sample(&flash, 5 << 20, 25, 1000) > 0.99);
}

static void scans_keep_a_fixed_share(void **state)
{
	for (uint64_t files = 1; files <= FILES; files++) {
		FLASH flash = flash_new(400, 100, 1);
		for (int epoch = 0; epoch < 40; epoch++) {
			scan(&flash, 0, files * 400);
			assert_true(epoch < 3 || (flash.hits == 100 && flash.writes == 0));
		}
	}
}

static void a_hot_region_gets_in(void **state)
{
	for (uint32_t seed = 0; seed < 20; seed++) {
		FLASH scanned = flash_new(400, 100, seed);
		scan(&scanned, 0, 120);
		sample(&scanned, 200, 25, 400);
		assert_true(sample(&scanned, 200, 25, 200) >= 0.95);

		/* Here a part of the region is on flash already, and the residents have long histories. */
		FLASH sampled = flash_new(400, 100, seed);
		sample(&sampled, 0, 400, 20000);
		sample(&sampled, 200, 25, 25 * READS_PER_CHUNK / 2);
		assert_true(sample(&sampled, 200, 25, 200) >= 0.95);
	}
}

static void a_region_that_is_scanned_again_and_again_gets_in(void **state)
{
	FLASH flash = flash_new(400, 100, 1);
	scan(&flash, 0, 120);
	scan(&flash, 200, 25);
	assert_int_equal(flash.writes, 0);
	scan(&flash, 200, 25);
	assert_true(scan(&flash, 200, 25) >= 0.95);
}

static void a_scan_does_not_displace_a_hot_region(void **state)
{
	FLASH flash = flash_new(4000, 100, 1);
	sample(&flash, 0, 100, 2000);
	for (uint64_t chunk = 100; chunk < 8000; chunk += 4) {
		scan(&flash, chunk, 4);
		assert_true(sample(&flash, 0, 100, 1) == 1);
	}
}

static void uniform_sampling_beside_a_hot_region_writes_little(void **state)
{
	FLASH flash = flash_new(400, 100, 1);
	uint64_t writes = 0;
	for (int read = 0; read < 20000; read++) {
		sample(&flash, 0, read % 2 ? 400 : 25, 1);
		writes += read >= 4000 ? flash.writes : 0;
	}
	assert_in_range(writes, 0, 6000 / 20); /* LRU writes all of the 6,000 misses. */
}

static void an_abandoned_file_gives_way(void **state)
{
	FLASH flash = flash_new(200, 100, 1);
	sample(&flash, 0, 200, 20000);
	sample(&flash, 200, 200, 1000);
	assert_int_equal(flash.held_chunks[1], 100);
	sample(&flash, 200, 200, 20000);
	assert_in_range(flash.writes, 0, 3);
}

static void two_files_that_are_sampled_together_do_not_displace_each_other(void **state)
{
	FLASH flash = flash_new(200, 200, 1);
	sample(&flash, 0, 400, 400 * READS_PER_CHUNK);
	assert_in_range(flash.writes, 200, 208);
}

static void zipf_beats_lru(void **state)
{
	enum {
		CHUNKS = 400,
		READS = 4000
	};
	double cumulative[CHUNKS], total = 0;
	for (int rank = 0; rank < CHUNKS; rank++)
		cumulative[rank] = total += pow(rank + 1, -0.9);
	for (uint32_t seed = 0; seed < 12; seed++) {
		FLASH flash = flash_new(CHUNKS, (uint64_t[]){20, 100, 200}[seed % 3], seed);
		g_autoptr(GQueue) lru = g_queue_new();
		uint64_t lru_hits = 0;
		if (seed % 2) /* With the parts that will be read least. */
			scan(&flash, CHUNKS - flash.room, flash.room);
		for (int read = 0; read < 2 * READS; read++) {
			if (read == READS)
				flash.hits = flash.writes = lru_hits = 0;
			uint64_t chunk = 0;
			for (double drawn = g_rand_double(flash.random) * total; cumulative[chunk] < drawn;)
				chunk++;
			flash_read(&flash, chunk);
			lru_hits += g_queue_remove(lru, GSIZE_TO_POINTER(chunk));
			g_queue_push_head(lru, GSIZE_TO_POINTER(chunk));
			if (lru->length > flash.room)
				g_queue_pop_tail(lru);
		}
		print_message("room for %3d: LRU %.3f, tierfs %.3f with %d writes\n", (int)flash.room,
			      (double)lru_hits / READS, (double)flash.hits / READS, (int)flash.writes);
		assert_true(flash.hits >= lru_hits);
		assert_true(flash.writes < (READS - lru_hits) / 4);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(uniform_sampling_keeps_a_fixed_share),
		cmocka_unit_test(sampling_a_huge_file_writes_nothing_in_little_memory),
		cmocka_unit_test(scans_keep_a_fixed_share),
		cmocka_unit_test(a_hot_region_gets_in),
		cmocka_unit_test(a_region_that_is_scanned_again_and_again_gets_in),
		cmocka_unit_test(a_scan_does_not_displace_a_hot_region),
		cmocka_unit_test(uniform_sampling_beside_a_hot_region_writes_little),
		cmocka_unit_test(an_abandoned_file_gives_way),
		cmocka_unit_test(two_files_that_are_sampled_together_do_not_displace_each_other),
		cmocka_unit_test(zipf_beats_lru),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
