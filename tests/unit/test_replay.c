/* Traces: their format, and what the rules do to a replay. */
#include "policy/replay.h"

#include "scratch.h"

#define FILES 100
#define BLOCK UINT64_C(4096)
#define START_S UINT64_C(1800000000)
/* Inodes: the directories a and b, and the first file of each. */
enum {
	A = 2,
	B = 3,
	IN_A = 1000,
	IN_B = 2000
};

static void put(GByteArray *bytes, struct trace_record record)
{
	trace_append(bytes, &record);
}

/* sets/a and sets/b hold FILES one-block files each. Those in b were modified a day before the trace. */
static GByteArray *trace_begin(void)
{
	GByteArray *bytes = g_byte_array_new();
	g_byte_array_append(bytes, (const uint8_t *)TRACE_MAGIC "\2", strlen(TRACE_MAGIC) + 1);
	put(bytes, (struct trace_record){TRACE_MOUNT, {START_S * 1000000, BLOCK}});
	put(bytes, (struct trace_record){TRACE_DIRECTORY, {1}, ""});
	put(bytes, (struct trace_record){TRACE_DIRECTORY, {9, 1}, "sets"});
	put(bytes, (struct trace_record){TRACE_DIRECTORY, {A, 9, FILES, FILES}, "a"});
	put(bytes, (struct trace_record){TRACE_DIRECTORY, {B, 9, FILES, FILES}, "b"});
	for (uint64_t n = 0; n < FILES; n++) {
		put(bytes, (struct trace_record){TRACE_FILE, {IN_A + n, A, BLOCK - 1, START_S}, "f"});
		put(bytes, (struct trace_record){TRACE_FILE, {IN_B + n, B, BLOCK - 1, START_S - 86400}, "g"});
	}
	return bytes;
}

/* Reads a's files once and b's files in turn with them, 10 ms apart; so a round takes 2 s. */
static GByteArray *trace_of_rounds(int rounds)
{
	GByteArray *bytes = trace_begin();
	for (int round = 0; round < rounds; round++)
		for (uint64_t n = 0; n < 2 * (uint64_t)FILES; n++)
			put(bytes,
			    (struct trace_record){TRACE_READ_COLD, {(n % 2 ? IN_B : IN_A) + n / 2, 10000}});
	return bytes;
}

static struct simulated_counts run(const GByteArray *bytes, const char *changes, enum replay_method method,
				   const uint64_t blocks[LOCAL_TIERS], uint64_t skip)
{
	g_autoptr(trace_t) trace = NULL;
	assert_int_equal(trace_parse(bytes->data, bytes->len, &trace, NULL), 0);
	AUTO_CONFIG struct config *config = config_new();
	g_auto(GStrv) words = g_strsplit_set(changes, " =", -1);
	for (char **word = words; *word; word += 2) {
		g_autofree char *name = g_strconcat("rule.", word[0], NULL);
		assert_int_equal(config_set(config, name, word[1], NULL), 0);
	}
	g_autoptr(replay_t) replay = replay_new(trace, config);
	return replay_run(replay, method, (uint64_t[]){blocks[TIER_HOT] * BLOCK, blocks[TIER_WARM] * BLOCK},
			  skip);
}

static void rules_change_where_the_last_round_is_served(void **state)
{
	const struct {
		const char *changes;
		uint64_t blocks[LOCAL_TIERS], reads[LOCAL_TIERS];
	} cases[] = {
		{"", {50, 100}, {50, 100}},
		{"r.match=sets/b/g r.never=hot", {200, 60}, {100, 60}},
		{"r.min_age=1h r.never=hot,warm", {200, 200}, {100, 0}},
		{"r.min_size=1M r.never=hot,warm", {200, 200}, {200, 0}},
		{"r.match=sets/a/* r.hot_quota=10%", {200, 30}, {120, 30}},
		{"r.match=sets/a/* r.pin=warm", {200, 200}, {100, 100}},
		/* b cannot use warm, so all are hits only if it has taken the whole of hot. */
		{"r.match=sets/b/* r.never=warm", {100, 100}, {100, 50}},
		{"r.match=sets/b/* r.never=warm r.priority=1", {100, 100}, {100, 100}},
		{"r.match=sets/b/* r.never=warm r.pin=hot", {100, 100}, {100, 100}},
		{"r.match=sets/b/* r.pin=hot", {30, 0}, {30, 0}},
		{"r.match=sets/b/* r.demote_after=500ms", {200, 0}, {100, 0}},
		{"r.match=sets/b/* r.demote_after=3s", {200, 0}, {200, 0}},
	};
	g_autoptr(GByteArray) bytes = trace_of_rounds(30);
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct simulated_counts counts = run(bytes, cases[i].changes, REPLAY_TIERFS, cases[i].blocks,
						     UINT64_C(29) * 2 * FILES);
		if (counts.reads[TIER_HOT] != cases[i].reads[TIER_HOT] ||
		    counts.reads[TIER_WARM] != cases[i].reads[TIER_WARM])
			fail_msg("'%s' gives %d reads on hot and %d on warm", cases[i].changes,
				 (int)counts.reads[TIER_HOT], (int)counts.reads[TIER_WARM]);
	}
}

static void pinned_files_are_fetched_before_their_first_read(void **state)
{
	g_autoptr(GByteArray) bytes = trace_of_rounds(1);
	struct simulated_counts counts =
		run(bytes, "r.match=sets/b/* r.pin=hot", REPLAY_TIERFS, (uint64_t[]){100, 0}, 0);
	assert_int_equal(counts.reads[TIER_HOT], FILES);
	assert_int_equal(counts.gets, 2 * FILES);
}

static void every_method_counts_writes_and_large_requests(void **state)
{
	g_autoptr(GByteArray) bytes = trace_begin();
	put(bytes, (struct trace_record){TRACE_FILE, {IN_A, A, 20 << 20, START_S}, "large"});
	put(bytes, (struct trace_record){TRACE_READ_COLD, {IN_A}});
	put(bytes, (struct trace_record){TRACE_WRITE, {IN_A}});
	put(bytes, (struct trace_record){TRACE_WRITE, {IN_B}});
	put(bytes, (struct trace_record){TRACE_HELD, {IN_B}});
	put(bytes, (struct trace_record){TRACE_READ_HOT, {IN_B}});
	for (int method = 0; method < REPLAY_METHODS; method++) {
		struct simulated_counts counts = run(bytes, "", method, (uint64_t[]){10, 0}, 0);
		assert_int_equal(counts.gets, 3);
		assert_int_equal(counts.puts, 5 + 1);
		assert_int_equal(counts.reread_hits, 1);
		counts = run(bytes, "r.match=**/large r.writeback_delay=never", method, (uint64_t[]){10, 0},
			     0);
		assert_int_equal(counts.uploaded_bytes, BLOCK - 1);
	}
}

#define RECORD 8192
#define CHUNKS 200
#define CHUNK_BLOCKS (CHUNK_BYTES / BLOCK)
#define SAMPLES 20000

/* A file is opened once. Its first `scanned` chunks are read in order, and then records at random from the
 * last `sampled`. */
static GByteArray *trace_of_records(uint64_t scanned, int sampled)
{
	GByteArray *bytes = trace_begin();
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	put(bytes, (struct trace_record){TRACE_FILE, {IN_A, A, CHUNKS * CHUNK_BYTES, START_S}, "tokens"});
	put(bytes, (struct trace_record){TRACE_OPEN, {IN_A, 0, TIER_COLD}});
	for (uint64_t at = 0; at < scanned * CHUNK_BYTES; at += CHUNK_BYTES / 4)
		put(bytes, (struct trace_record){TRACE_RANGE, {IN_A, 100, TIER_COLD, at, CHUNK_BYTES / 4}});
	for (int n = 0; sampled && n < SAMPLES; n++) {
		uint64_t back =
			(uint64_t)g_rand_int_range(random, 0, sampled * (int)(CHUNK_BYTES / RECORD)) + 1;
		put(bytes, (struct trace_record){
				   TRACE_RANGE,
				   {IN_A, 1000, TIER_COLD, CHUNKS * CHUNK_BYTES - back * RECORD, RECORD}});
	}
	return bytes;
}

static double byte_hit_ratio(struct simulated_counts counts)
{
	uint64_t hit_bytes = counts.read_bytes[TIER_HOT] + counts.read_bytes[TIER_WARM];
	return (double)hit_bytes / (double)(hit_bytes + counts.read_bytes[TIER_COLD]);
}

static void uniform_sampling_hits_the_share_that_flash_holds(void **state)
{
	g_autoptr(GByteArray) bytes = trace_of_records(0, CHUNKS);
	for (uint64_t quarters = 1; quarters <= 4; quarters++) {
		const uint64_t eighths = quarters * CHUNKS / 8 * CHUNK_BLOCKS, blocks[] = {eighths, eighths};
		struct simulated_counts counts = run(bytes, "", REPLAY_TIERFS, blocks, SAMPLES / 2);
		assert_float_equal(byte_hit_ratio(counts), (double)quarters / 4, 0.02);
		assert_in_range(counts.fetched_bytes, counts.read_bytes[TIER_COLD],
				counts.read_bytes[TIER_COLD] + 4 * CHUNK_BYTES);
		struct simulated_counts lru = run(bytes, "", REPLAY_LRU, blocks, SAMPLES / 2);
		assert_float_equal(byte_hit_ratio(lru), (double)quarters / 4, 0.02);
		assert_int_equal(lru.written_bytes[TIER_HOT], lru.gets * CHUNK_BYTES);
		assert_true(byte_hit_ratio(run(bytes, "", REPLAY_OPTIMAL, blocks, SAMPLES / 2)) >=
			    byte_hit_ratio(counts));
	}
}

static void a_hot_region_displaces_what_was_scanned_unless_a_rule_forbids_it(void **state)
{
	g_autoptr(GByteArray) bytes = trace_of_records(60, 12);
	const uint64_t blocks[] = {50 * CHUNK_BLOCKS, 0};
	assert_true(byte_hit_ratio(run(bytes, "", REPLAY_TIERFS, blocks, SAMPLES / 4)) > 0.99);
	assert_true(byte_hit_ratio(run(bytes, "r.match=**/tokens r.never=hot", REPLAY_TIERFS, blocks, 0)) ==
		    0);
}

static void a_load_by_ranges_costs_what_an_open_of_the_whole_file_does(void **state)
{
	g_autoptr(GByteArray) bytes = trace_of_records(CHUNKS, 0);
	put(bytes, (struct trace_record){TRACE_READ_HOT, {IN_A}});
	for (int method = 0; method < REPLAY_METHODS; method++) {
		struct simulated_counts counts =
			run(bytes, "", method, (uint64_t[]){CHUNKS * CHUNK_BLOCKS, 0}, 0);
		assert_int_equal(counts.gets, CHUNKS / 8);
		assert_int_equal(counts.fetched_bytes, CHUNKS * CHUNK_BYTES);
		assert_int_equal(counts.written_bytes[TIER_HOT], CHUNKS * CHUNK_BYTES);
		assert_int_equal(counts.reread_hit_bytes, CHUNKS * CHUNK_BYTES);
		assert_true(counts.reads[TIER_COLD] == 1 && counts.reads[TIER_HOT] == 1);
	}
}

static void a_trace_cut_anywhere_gives_what_came_before(void **state)
{
	g_autoptr(GByteArray) bytes = trace_of_rounds(1);
	for (unsigned cut = 1; cut <= 10; cut++) {
		g_autoptr(trace_t) trace = NULL;
		assert_int_equal(trace_parse(bytes->data, bytes->len - cut, &trace, NULL), 0);
		assert_int_equal(trace->accesses->len, 2 * FILES - (cut + 4) / 5);
		assert_int_equal(trace->cut_short, cut % 5 != 0);
	}
}

static void a_newer_or_damaged_trace_is_refused(void **state)
{
	g_autoptr(GByteArray) bytes = trace_begin();
	struct trace *trace;
	struct error err;
	put(bytes, (struct trace_record){TRACE_READ_HOT, {7}});
	assert_int_equal(trace_parse(bytes->data, bytes->len, &trace, &err), -EBADMSG);
	assert_mentions(err.text, "damaged at byte");
	bytes->data[strlen(TRACE_MAGIC)]++;
	assert_int_equal(trace_parse(bytes->data, bytes->len, &trace, &err), -EPROTO);
	assert_mentions(err.text, "upgrade");
}

static void a_changed_byte_is_refused_or_replayed_in_full(void **state)
{
	g_autoptr(GByteArray) bytes = trace_of_rounds(2);
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	put(bytes, (struct trace_record){TRACE_FILE, {IN_A, A, 3 * CHUNK_BYTES, START_S}, "large"});
	for (uint64_t n = 0; n < 100; n++)
		put(bytes, (struct trace_record){TRACE_RANGE, {IN_A, 1, TIER_HOT, n * n * 333, n * BLOCK}});
	AUTO_CONFIG struct config *config = config_new();
	assert_int_equal(config_set(config, "rule.r.hot_quota", "50%", NULL), 0);
	int refused = 0;
	for (int round = 0; round < 400; round++) {
		g_autofree uint8_t *data = g_memdup2(bytes->data, bytes->len);
		data[g_rand_int_range(random, 0, round % 2 ? 100 : (int)bytes->len)] =
			(uint8_t)g_rand_int(random);
		g_autoptr(trace_t) trace = NULL;
		refused += trace_parse(data, bytes->len, &trace, NULL) < 0;
		g_autoptr(replay_t) replay = trace ? replay_new(trace, config) : NULL;
		for (int method = 0; replay && method < REPLAY_METHODS; method++) {
			struct simulated_counts counts =
				replay_run(replay, method, (uint64_t[]){20 * BLOCK, 20 * BLOCK}, 0);
			assert_int_equal(counts.reads[0] + counts.reads[1] + counts.reads[2], replay->reads);
		}
	}
	assert_in_range(refused, 1, 399);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rules_change_where_the_last_round_is_served),
		cmocka_unit_test(pinned_files_are_fetched_before_their_first_read),
		cmocka_unit_test(every_method_counts_writes_and_large_requests),
		cmocka_unit_test(uniform_sampling_hits_the_share_that_flash_holds),
		cmocka_unit_test(a_hot_region_displaces_what_was_scanned_unless_a_rule_forbids_it),
		cmocka_unit_test(a_load_by_ranges_costs_what_an_open_of_the_whole_file_does),
		cmocka_unit_test(a_trace_cut_anywhere_gives_what_came_before),
		cmocka_unit_test(a_newer_or_damaged_trace_is_refused),
		cmocka_unit_test(a_changed_byte_is_refused_or_replayed_in_full),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
