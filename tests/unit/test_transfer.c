#include "scratch.h"

#include "store/checksum.h"
#include "store/transfer.h"

#include <sys/mman.h>

#define LARGE_BYTES (9 * CHUNK_BYTES + 17)

static struct budget *budget;
static char *data; /* LARGE_BYTES, with zeros in chunks 2 to 5. */

static struct transfer transfer_of(uint64_t size_bytes)
{
	struct transfer transfer = {
		.from_fd = open("from", O_RDWR | O_CREAT | O_TRUNC, 0600),
		.to_fd = open("to", O_RDWR | O_CREAT, 0600),
		.size_bytes = size_bytes,
		.budget = budget,
	};
	assert_int_equal(transfer_write(transfer.from_fd, data, size_bytes, 0), 0);
	return transfer;
}

static void transfer_close(struct transfer *transfer)
{
	close(transfer->from_fd);
	close(transfer->to_fd);
}

static bool count_bytes(void *arg, uint64_t bytes)
{
	*(uint64_t *)arg += bytes;
	return true;
}

static bool refuse(void *arg, uint64_t bytes)
{
	return false;
}

static void check_copy(uint64_t size_bytes)
{
	AUTO(transfer_close) struct transfer transfer = transfer_of(size_bytes);
	assert_int_equal(transfer_write(transfer.to_fd, "old", 3, 3 * CHUNK_BYTES), 0);
	uint64_t reported_bytes = 0;
	transfer.proceed = count_bytes;
	transfer.arg = &reported_bytes;
	struct checksum sum, expected = {0};
	assert_int_equal(transfer_run(&transfer, &sum, NULL), 0);
	checksum_add(&expected, 0, data, size_bytes);
	assert_true(checksum_equal(&sum, &expected));
	assert_int_equal(reported_bytes, size_bytes);

	g_autofree char *copy = NULL;
	gsize length;
	assert_true(g_file_get_contents("to", &copy, &length, NULL));
	assert_int_equal(length, size_bytes);
	assert_memory_equal(copy, data, size_bytes);
	struct stat st;
	assert_int_equal(fstat(transfer.to_fd, &st), 0);
	assert_in_range(st.st_blocks * 512, 0, 6 * CHUNK_BYTES);
}

static void a_failure_says_which_side_it_was_on(void **state)
{
	AUTO(transfer_close) struct transfer good = transfer_of(LARGE_BYTES);
	struct checksum sum;
	struct transfer bad = good;
	bad.size_bytes++;
	assert_int_equal(transfer_run(&bad, &sum, NULL), -EIO);
	assert_false(bad.write_failed);

	bad = good;
	bad.proceed = refuse;
	assert_int_equal(transfer_run(&bad, &sum, NULL), -ECANCELED);

	AUTO_CLOSE int sealed_fd = memfd_create("sealed", MFD_ALLOW_SEALING);
	assert_int_equal(fcntl(sealed_fd, F_ADD_SEALS, F_SEAL_WRITE), 0);
	bad = good;
	bad.to_fd = sealed_fd;
	assert_int_equal(transfer_run(&bad, &sum, NULL), -EPERM);
	assert_true(bad.write_failed);

	bad.to_fd = -1;
	assert_int_equal(transfer_run(&bad, &sum, NULL), 0);
	assert_int_equal(budget_used_bytes(budget), 0);
}

static void copies_every_size_and_keeps_holes(void **state)
{
	const uint64_t sizes[] = {LARGE_BYTES, 0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, 4 * CHUNK_BYTES};
	for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
		check_copy(sizes[i]);
}

static void a_checksum_depends_on_position_but_not_on_order(void **state)
{
	struct checksum whole = {0}, first = {0}, second = {0}, swapped = {0};
	checksum_add(&whole, 0, data, 2 * CHUNK_BYTES);
	checksum_add(&second, CHUNK_BYTES, data + CHUNK_BYTES, CHUNK_BYTES);
	checksum_add(&first, 0, data, CHUNK_BYTES);
	checksum_merge(&second, &first);
	assert_true(checksum_equal(&whole, &second));
	checksum_add(&swapped, 0, data + CHUNK_BYTES, CHUNK_BYTES);
	checksum_add(&swapped, CHUNK_BYTES, data, CHUNK_BYTES);
	assert_false(checksum_equal(&whole, &swapped));
}

/* A memfd refuses the flag, as any file does on an older kernel. */
static void an_uncached_write_works_on_any_file(void **state)
{
	AUTO_CLOSE int disk_fd = open("to", O_RDWR | O_CREAT, 0600), memory_fd = memfd_create("to", 0);
	const int fds[] = {disk_fd, memory_fd};
	for (size_t i = 0; i < G_N_ELEMENTS(fds); i++) {
		g_autofree char *back = g_malloc0(LARGE_BYTES);
		assert_int_equal(transfer_write_uncached(fds[i], data, LARGE_BYTES, 5), 0);
		assert_int_equal(transfer_read(fds[i], back, LARGE_BYTES, 5), 0);
		assert_memory_equal(back, data, LARGE_BYTES);
	}
	assert_int_equal(transfer_write_uncached(-1, data, 1, 0), -EBADF);
}

static void holes_are_not_read_and_sum_as_zeros_do(void **state)
{
	const uint64_t size_bytes = 2100 * (uint64_t)CHUNK_BYTES + 5;
	AUTO(transfer_close) struct transfer transfer = transfer_of(CHUNK_BYTES);
	assert_int_equal(transfer_write(transfer.from_fd, data, CHUNK_BYTES, 7 * CHUNK_BYTES), 0);
	assert_int_equal(ftruncate(transfer.from_fd, size_bytes), 0);
	struct checksum sum, expected = {0};
	for (uint64_t at = 0; at < size_bytes; at += CHUNK_BYTES)
		checksum_add(&expected, at, at && at != 7 * CHUNK_BYTES ? data + 2 * CHUNK_BYTES : data,
			     MIN(CHUNK_BYTES, size_bytes - at));
	transfer.size_bytes = size_bytes;
	transfer.proceed = count_bytes;
	for (int remembered = 0; remembered < 2; remembered++) {
		uint64_t read_bytes = 0;
		transfer.arg = &read_bytes;
		assert_int_equal(transfer_run(&transfer, &sum, NULL), 0);
		assert_true(checksum_equal(&sum, &expected));
		assert_int_equal(read_bytes, 2 * CHUNK_BYTES + 5);
	}
}

int main(void)
{
	budget = budget_new(64 << 20);
	data = g_malloc0(LARGE_BYTES);
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	for (size_t i = 0; i < LARGE_BYTES; i += 7)
		data[i] = (char)(i / CHUNK_BYTES >= 2 && i / CHUNK_BYTES <= 5 ? 0 : g_rand_int(random));
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_checksum_depends_on_position_but_not_on_order),
		SCRATCH_TEST(an_uncached_write_works_on_any_file),
		SCRATCH_TEST(a_failure_says_which_side_it_was_on),
		SCRATCH_TEST(holes_are_not_read_and_sum_as_zeros_do),
		SCRATCH_TEST(copies_every_size_and_keeps_holes),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
