#include "scratch.h"
#include "store/checksum.h"
#include "store/frames.h"
#include "store/frames_read.h"
#include "store/frames_write.h"

#include <zstd.h>

/* A plain file and its frames. */
struct pair {
	struct budget *budget;
	char *data;
	size_t bytes;
	int plain_fd, frames_fd;
	struct checksum sum;
};

static int create(const char *name)
{
	return open(name, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
}

/* The first `text_bytes` are drawn from four letters, and the rest is noise. */
static struct pair pair_make(size_t bytes, size_t text_bytes)
{
	struct pair pair = {budget_new(64 << 20), g_malloc(bytes + 1), bytes, create("plain"),
			    create("frames")};
	g_autoptr(GRand) random = g_rand_new_with_seed((guint32)bytes);
	for (size_t i = 0; i < bytes; i++)
		pair.data[i] = (char)(i < text_bytes ? 'a' + g_rand_int(random) % 4 : g_rand_int(random));
	assert_int_equal(transfer_write(pair.plain_fd, pair.data, bytes, 0), 0);
	struct transfer transfer = {pair.plain_fd, pair.frames_fd, bytes, pair.budget};
	assert_int_equal(frames_encode(&transfer, &pair.sum, NULL), 0);
	return pair;
}

static void pair_end(struct pair *pair)
{
	close(pair->plain_fd);
	close(pair->frames_fd);
	g_free(pair->data);
	budget_free(pair->budget);
}

static void assert_holds(const char *path, const struct pair *pair)
{
	g_autofree char *found = NULL;
	size_t bytes;
	assert_true(g_file_get_contents(path, &found, &bytes, NULL));
	assert_int_equal(bytes, pair->bytes);
	assert_true(memcmp(found, pair->data, bytes) == 0);
}

static void flip(int fd, uint64_t offset_bytes)
{
	unsigned char byte;
	assert_int_equal(transfer_read(fd, &byte, 1, offset_bytes), 0);
	byte ^= 0x10;
	assert_int_equal(transfer_write(fd, &byte, 1, offset_bytes), 0);
}

static void every_size_comes_back_with_the_plain_checksum(void **state)
{
	const size_t sizes[] = {0, 1, FRAME_BYTES - 1, FRAME_BYTES, FRAME_BYTES + 1, CHUNK_BYTES + 5};
	for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
		AUTO(pair_end) struct pair pair = pair_make(sizes[i], sizes[i] / 2);
		AUTO_CLOSE int fd = create("again");
		struct transfer transfer = {pair.frames_fd, fd, pair.bytes, pair.budget};
		struct checksum sum, expected = {0};
		assert_int_equal(frames_decode(&transfer, &sum, NULL), 0);
		assert_holds("again", &pair);
		checksum_add(&expected, 0, pair.data, pair.bytes);
		assert_true(checksum_equal(&sum, &expected) && checksum_equal(&pair.sum, &expected));
	}
}

static void any_zstd_decoder_reads_the_file(void **state)
{
	AUTO(pair_end) struct pair pair = pair_make(3 * FRAME_BYTES + 7, 2 * FRAME_BYTES);
	g_autofree char *stored = NULL, *plain = g_malloc(pair.bytes);
	size_t bytes;
	assert_true(g_file_get_contents("frames", &stored, &bytes, NULL));
	assert_int_equal(ZSTD_decompress(plain, pair.bytes, stored, bytes), pair.bytes);
	assert_true(memcmp(plain, pair.data, pair.bytes) == 0);
	assert_memory_equal(stored + bytes - 9, "\4\0\0\0\0\xb1\xea\x92\x8f", 9);
}

static void *read_at_random(void *arg)
{
	const struct pair *pair = arg;
	g_autoptr(frames_t) frames = NULL;
	g_autofree char *out = g_malloc(2 * FRAME_BYTES);
	bool right = frames_load(pair->frames_fd, pair->bytes, &frames) == 0;
	for (int i = 0; right && i < 10; i++) {
		size_t at = (size_t)g_random_int_range(0, (int)pair->bytes);
		size_t wanted = (size_t)g_random_int_range(0, 2 * FRAME_BYTES),
		       bytes = MIN(wanted, pair->bytes - at);
		right = frames_read(frames, pair->frames_fd, out, bytes, at) == 0 &&
			memcmp(out, pair->data + at, bytes) == 0;
	}
	return right ? arg : NULL;
}

static void more_readers_than_decoders_get_their_own_bytes(void **state)
{
	AUTO(pair_end) struct pair pair = pair_make(5 * FRAME_BYTES + 100, 4 * FRAME_BYTES);
	pthread_t threads[24];
	for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, read_at_random, &pair), 0);
	for (size_t i = 0; i < G_N_ELEMENTS(threads); i++) {
		void *result;
		pthread_join(threads[i], &result);
		assert_non_null(result);
	}
}

static void a_damaged_frame_fails_only_the_reads_that_need_it(void **state)
{
	/* Noise is stored as it is, so only the frame's checksum can tell. */
	AUTO(pair_end) struct pair pair = pair_make(3 * FRAME_BYTES, 0);
	flip(pair.frames_fd, FRAME_BYTES * 3 / 2);
	g_autoptr(frames_t) frames = NULL;
	assert_int_equal(frames_load(pair.frames_fd, pair.bytes, &frames), 0);
	char out[10];
	for (uint64_t n = 0; n < 6; n++)
		assert_int_equal(frames_read(frames, pair.frames_fd, out, sizeof(out), n % 3 * FRAME_BYTES),
				 n % 3 == 1 ? -EBADMSG : 0);
	struct transfer transfer = {pair.frames_fd, -1, pair.bytes, pair.budget};
	assert_int_equal(frames_decode(&transfer, &(struct checksum){0}, NULL), -EIO);
	assert_false(transfer.write_failed);
}

static void a_table_is_refused_if_any_byte_is_wrong(void **state)
{
	AUTO(pair_end) struct pair pair = pair_make(2 * FRAME_BYTES, 2 * FRAME_BYTES);
	g_autoptr(frames_t) frames = NULL;
	off_t end = lseek(pair.frames_fd, 0, SEEK_END);
	for (off_t at = end - (8 + 2 * 8 + 9); at < end; at++) {
		flip(pair.frames_fd, (uint64_t)at);
		assert_int_equal(frames_load(pair.frames_fd, pair.bytes, &frames), -EBADMSG);
		flip(pair.frames_fd, (uint64_t)at);
	}
	assert_int_equal(frames_load(pair.frames_fd, pair.bytes - 1, &frames), -EBADMSG);
	assert_int_equal(frames_load(pair.frames_fd, UINT64_MAX, &frames), -EBADMSG);
	assert_int_equal(frames_load(pair.plain_fd, pair.bytes, &frames), -EBADMSG);
	assert_int_equal(frames_load(pair.frames_fd, pair.bytes, &frames), 0);
}

static void an_estimate_is_close_to_the_real_size(void **state)
{
	const size_t cases[][2] = {
		{20000, 20000}, {110000, 2000}, {2 << 20, 2 << 20}, {2 << 20, 1 << 20}, {2 << 20, 64 << 10}};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		AUTO(pair_end) struct pair pair = pair_make(cases[i][0], cases[i][1]);
		uint64_t bytes, real_bytes = (uint64_t)lseek(pair.frames_fd, 0, SEEK_END);
		assert_int_equal(frames_estimate(pair.plain_fd, pair.bytes, pair.budget, &bytes), 0);
		assert_in_range(bytes, real_bytes * 9 / 10, real_bytes * 12 / 10);
	}
}

static void a_full_disk_is_the_destinations_failure(void **state)
{
	AUTO(pair_end) struct pair pair = pair_make(1000, 1000);
	AUTO_CLOSE int fd = open("/dev/full", O_WRONLY | O_CLOEXEC);
	struct transfer transfer = {pair.plain_fd, fd, pair.bytes, pair.budget};
	assert_int_equal(frames_encode(&transfer, &pair.sum, NULL), -ENOSPC);
	assert_true(transfer.write_failed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCRATCH_TEST(every_size_comes_back_with_the_plain_checksum),
		SCRATCH_TEST(any_zstd_decoder_reads_the_file),
		SCRATCH_TEST(more_readers_than_decoders_get_their_own_bytes),
		SCRATCH_TEST(a_damaged_frame_fails_only_the_reads_that_need_it),
		SCRATCH_TEST(a_table_is_refused_if_any_byte_is_wrong),
		SCRATCH_TEST(an_estimate_is_close_to_the_real_size),
		SCRATCH_TEST(a_full_disk_is_the_destinations_failure),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
