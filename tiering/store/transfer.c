#include "store/transfer.h"

#include "base/log.h"
#include "base/scope.h"

#include <liburing.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>

#define RING_DEPTH 4
#define WRITE_UNCACHED 0x80 /* RWF_DONTCACHE, from Linux 6.14. */

/* One chunk on its way: read, summed, then written. */
struct slot {
	char *data;
	uint64_t offset_bytes;
	size_t bytes, done_bytes;
	bool writing;
};

struct run {
	struct transfer *transfer;
	struct checksum sum;
	uint64_t next_bytes;
	int result; /* The first failure. */
};

static atomic_bool rings_wanted;
static pthread_key_t ring_key;

int transfer_read(int fd, void *buf, size_t bytes, uint64_t offset_bytes)
{
	for (size_t done = 0; done < bytes;) {
		ssize_t n =
			TEMP_FAILURE_RETRY(pread(fd, (char *)buf + done, bytes - done, offset_bytes + done));
		if (n <= 0)
			return n ? -errno : -ENODATA;
		done += n;
	}
	return 0;
}

int transfer_write(int fd, const void *buf, size_t bytes, uint64_t offset_bytes)
{
	for (size_t done = 0; done < bytes;) {
		ssize_t n = TEMP_FAILURE_RETRY(
			pwrite(fd, (const char *)buf + done, bytes - done, offset_bytes + done));
		if (n <= 0)
			return n ? -errno : -EIO;
		done += n;
	}
	return 0;
}

int transfer_write_uncached(int fd, const void *buf, size_t bytes, uint64_t offset_bytes)
{
	ssize_t n = pwritev2(fd, &(struct iovec){(void *)buf, bytes}, 1, (off_t)offset_bytes, WRITE_UNCACHED);
	size_t done = MAX(n, 0);
	return transfer_write(fd, (const char *)buf + done, bytes - done, offset_bytes + done);
}

bool transfer_is_hole(const void *data, size_t bytes)
{
	const char *first = data;
	return !bytes || (!*first && !memcmp(first, first + 1, bytes - 1));
}

static void ring_free(void *ring)
{
	io_uring_queue_exit(ring);
	g_free(ring);
}

static void ring_key_create(void)
{
	if (pthread_key_create(&ring_key, ring_free))
		g_error("cannot create a thread key");
}

/* Seccomp does not see what a ring does, so the ring itself must be unable to open a socket. */
static int ring_restrict(struct io_uring *ring)
{
	struct io_uring_restriction allowed[] = {
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_READ},
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_WRITE},
	};
	/* liburing 2.3 declares wrappers for these two, but does not export them. */
	TRY(io_uring_register(ring->ring_fd, IORING_REGISTER_RESTRICTIONS, allowed, G_N_ELEMENTS(allowed)));
	TRY(io_uring_register(ring->ring_fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0));
	/* A sandbox may let a ring be made but not entered. */
	return io_uring_enter(ring->ring_fd, 0, 0, 0, NULL);
}

static int ring_of_thread(struct io_uring **ret)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, ring_key_create);
	*ret = pthread_getspecific(ring_key);
	if (*ret)
		return 0;

	g_autofree struct io_uring *ring = g_new0(struct io_uring, 1);
	TRY(io_uring_queue_init(RING_DEPTH, ring, IORING_SETUP_R_DISABLED));
	int r = ring_restrict(ring);
	if (r >= 0)
		r = -pthread_setspecific(ring_key, ring);
	if (r < 0) {
		io_uring_queue_exit(ring);
		return r;
	}
	*ret = g_steal_pointer(&ring);
	return 0;
}

bool transfer_setup(bool want_ring)
{
	struct io_uring *ring = NULL;
	int r = want_ring ? ring_of_thread(&ring) : 0;
	if (r < 0)
		log_info("io_uring is not available (%s); copying with pread and pwrite", g_strerror(-r));
	rings_wanted = ring != NULL;
	return rings_wanted;
}

static void run_fail(struct run *run, int code, bool writing)
{
	if (run->result < 0)
		return;
	run->result = code;
	run->transfer->write_failed = writing;
}

/* Gives the slot the next chunk, if there is one to do. */
static bool slot_claim(struct run *run, struct slot *slot)
{
	if (run->result < 0 || run->next_bytes == run->transfer->size_bytes)
		return false;
	*slot = (struct slot){
		.data = slot->data,
		.offset_bytes = run->next_bytes,
		.bytes = MIN(CHUNK_BYTES, run->transfer->size_bytes - run->next_bytes),
	};
	run->next_bytes += slot->bytes;
	return true;
}

/* Sums a chunk that was read, and returns whether it must be written. */
static bool slot_digest(struct run *run, struct slot *slot)
{
	checksum_add(&run->sum, slot->offset_bytes, slot->data, slot->bytes);
	slot->writing = run->transfer->to_fd >= 0 && !transfer_is_hole(slot->data, slot->bytes);
	slot->done_bytes = 0;
	return slot->writing;
}

static void slot_report(struct run *run, const struct slot *slot)
{
	struct transfer *transfer = run->transfer;
	if (transfer->proceed && !transfer->proceed(transfer->arg, slot->bytes))
		run_fail(run, -ECANCELED, false);
}

static void run_plainly(struct run *run, const struct buffer *buffer)
{
	struct slot slot = {.data = buffer->data};
	while (slot_claim(run, &slot)) {
		int r = transfer_read(run->transfer->from_fd, slot.data, slot.bytes, slot.offset_bytes);
		if (r == 0 && slot_digest(run, &slot))
			r = transfer_write(run->transfer->to_fd, slot.data, slot.bytes, slot.offset_bytes);
		if (r < 0)
			run_fail(run, r, slot.writing);
		else
			slot_report(run, &slot);
	}
}

static void slot_queue(struct run *run, struct io_uring *ring, struct slot *slot)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(ring); /* There is one for each slot. */
	io_uring_prep_rw(slot->writing ? IORING_OP_WRITE : IORING_OP_READ, sqe,
			 slot->writing ? run->transfer->to_fd : run->transfer->from_fd,
			 slot->data + slot->done_bytes, slot->bytes - slot->done_bytes,
			 slot->offset_bytes + slot->done_bytes);
	io_uring_sqe_set_data(sqe, slot);
}

/* Takes the result of the slot's request, and returns whether the slot has another. */
static bool slot_advance(struct run *run, struct slot *slot, int result)
{
	if (result == 0)
		run_fail(run, slot->writing ? -EIO : -ENODATA, slot->writing);
	else if (result < 0 && result != -EINTR)
		run_fail(run, result, slot->writing);
	if (run->result < 0)
		return false;
	slot->done_bytes += MAX(result, 0);
	if (slot->done_bytes < slot->bytes || (!slot->writing && slot_digest(run, slot)))
		return true;
	slot_report(run, slot);
	return slot_claim(run, slot);
}

/* Returns only when nothing is in flight, failure or not: until then the kernel has the buffer. */
static void run_on_ring(struct run *run, struct io_uring *ring, const struct buffer *buffer)
{
	struct slot slots[RING_DEPTH];
	unsigned busy = 0;
	for (; busy < RING_DEPTH; busy++) {
		slots[busy].data = buffer->data + busy * CHUNK_BYTES;
		if (!slot_claim(run, &slots[busy]))
			break;
		slot_queue(run, ring, &slots[busy]);
	}
	while (busy) {
		int r = io_uring_submit_and_wait(ring, 1);
		if (r < 0 && r != -EINTR && r != -EAGAIN && r != -EBUSY && r != -ENOMEM)
			g_error("io_uring stopped working (%s); mount with -o no_io_uring", g_strerror(-r));
		struct io_uring_cqe *cqe;
		if (io_uring_peek_cqe(ring, &cqe) < 0)
			continue;
		struct slot *slot = io_uring_cqe_get_data(cqe);
		int result = cqe->res;
		io_uring_cqe_seen(ring, cqe);
		if (slot_advance(run, slot, result))
			slot_queue(run, ring, slot);
		else
			busy--;
	}
}

static void run_chunks(struct run *run)
{
	struct transfer *transfer = run->transfer;
	struct io_uring *ring;
	/* A single chunk has nothing to overlap with. Nor is overlap worth the last of the memory. */
	if (rings_wanted && transfer->size_bytes > CHUNK_BYTES && ring_of_thread(&ring) == 0) {
		AUTO_BUFFER struct buffer *deep =
			budget_take(transfer->budget, RING_DEPTH * CHUNK_BYTES, BUDGET_SPARE);
		if (deep) {
			run_on_ring(run, ring, deep);
			return;
		}
	}
	AUTO_BUFFER struct buffer *buffer =
		budget_take(transfer->budget, MIN(transfer->size_bytes, CHUNK_BYTES), BUDGET_DEMAND);
	run_plainly(run, buffer);
}

/* Old bytes must not show through the holes. */
static int destination_reset(int fd, uint64_t size_bytes)
{
	struct stat st;
	if (fstat(fd, &st) < 0 || (st.st_size && ftruncate(fd, 0) < 0) ||
	    ftruncate(fd, (off_t)size_bytes) < 0)
		return -errno;
	return 0;
}

int transfer_run(struct transfer *transfer, struct checksum *ret_sum, struct error *err)
{
	struct run run = {.transfer = transfer};
	transfer->write_failed = false;
	int r = transfer->to_fd < 0 ? 0 : destination_reset(transfer->to_fd, transfer->size_bytes);
	if (r < 0)
		run_fail(&run, r, true);
	else
		run_chunks(&run);

	if (ret_sum && run.result == 0)
		*ret_sum = run.sum;
	return transfer_explain(transfer, run.result, err);
}

int transfer_explain(const struct transfer *transfer, int code, struct error *err)
{
	if (transfer->write_failed)
		return error_sys(err, code, "cannot write the new copy");
	if (code == -ECANCELED)
		return error_set(err, -ECANCELED, "the copy was cancelled");
	if (code == -ENODATA)
		return error_set(err, -EIO, "the local copy is shorter than its %llu bytes",
				 (unsigned long long)transfer->size_bytes);
	if (code == -EBADMSG)
		return error_set(err, -EIO, "the local copy is damaged");
	return code < 0 ? error_sys(err, code, "cannot read the local copy") : 0;
}
