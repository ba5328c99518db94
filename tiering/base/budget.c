#include "base/budget.h"

#include "base/clock.h"
#include "base/scope.h"

#include <stdbool.h>
#include <sys/mman.h>

/* Large buffers are mapped, so that giving one back really shrinks the process. */
#define MAPPED_BYTES_MIN (256 << 10)
/* A fresh mapping costs a fault per page, as much as the copy into it; so a few are kept for reuse. */
#define KEPT_MAX 8
/* A buffer of whole pages is aligned, for direct I/O. */
#define PAGE_BYTES 4096

struct budget {
	pthread_mutex_t lock;
	pthread_cond_t given;
	uint64_t limit_bytes;
	uint64_t used_bytes;
	uint64_t kept_bytes;
	GQueue kept;
};

static void buffer_free(void *data)
{
	struct buffer *buffer = data;
	if (buffer->bytes >= MAPPED_BYTES_MIN)
		munmap(buffer->data, buffer->bytes);
	else
		g_free(buffer->data);
	g_free(buffer);
}

struct budget *budget_new(uint64_t limit_bytes)
{
	struct budget *budget = g_atomic_rc_box_new0(struct budget);
	pthread_mutex_init(&budget->lock, NULL);
	pthread_cond_init(&budget->given, NULL);
	budget->limit_bytes = limit_bytes;
	return budget;
}

struct budget *budget_ref(struct budget *budget)
{
	return g_atomic_rc_box_acquire(budget);
}

static void budget_clear(void *budget)
{
	g_queue_clear_full(&((struct budget *)budget)->kept, buffer_free);
}

void budget_free(struct budget *budget)
{
	g_atomic_rc_box_release_full(budget, budget_clear);
}

uint64_t budget_limit_bytes(const struct budget *budget)
{
	return budget->limit_bytes;
}

uint64_t budget_used_bytes(struct budget *budget)
{
	LOCKED(&budget->lock);
	return budget->used_bytes;
}

static void budget_trim(struct budget *budget)
{
	while (budget->kept.length > KEPT_MAX ||
	       (budget->kept.length && budget->used_bytes + budget->kept_bytes > budget->limit_bytes)) {
		struct buffer *oldest = g_queue_pop_tail(&budget->kept);
		budget->kept_bytes -= oldest->bytes;
		buffer_free(oldest);
	}
}

/* Counts `bytes` as used. *ret_kept is a kept buffer of that size, if there is one. */
static bool budget_charge(struct budget *budget, size_t bytes, enum budget_need need,
			  struct buffer **ret_kept)
{
	LOCKED(&budget->lock);
	if (need == BUDGET_SPARE && budget->used_bytes + bytes > budget->limit_bytes / 4 * 3)
		return false;
	while (need == BUDGET_WAIT && budget->used_bytes + bytes > budget->limit_bytes &&
	       budget->used_bytes > budget->limit_bytes / 4 * 3)
		pthread_cond_wait(&budget->given, &budget->lock);
	budget->used_bytes += bytes;

	for (GList *link = budget->kept.head; link; link = link->next) {
		if (((struct buffer *)link->data)->bytes == bytes) {
			*ret_kept = link->data;
			budget->kept_bytes -= bytes;
			g_queue_delete_link(&budget->kept, link);
			break;
		}
	}
	budget_trim(budget);
	return true;
}

struct buffer *budget_take(struct budget *budget, size_t bytes, enum budget_need need)
{
	struct buffer *buffer = NULL;
	if (!budget_charge(budget, bytes, need, &buffer) || buffer)
		return buffer;

	buffer = g_new(struct buffer, 1);
	*buffer = (struct buffer){.budget = budget, .bytes = bytes};
	if (bytes < MAPPED_BYTES_MIN) {
		buffer->data = bytes && bytes % PAGE_BYTES == 0 ? aligned_alloc(PAGE_BYTES, bytes)
								: malloc(MAX(bytes, 1));
		if (!buffer->data)
			g_error("cannot allocate %zu bytes; lower the memory setting", bytes);
		return buffer;
	}
	buffer->data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffer->data == MAP_FAILED)
		g_error("cannot allocate %zu bytes; lower the memory setting", bytes);
	madvise(buffer->data, bytes, MADV_HUGEPAGE);
	return buffer;
}

void budget_give(struct buffer *buffer)
{
	if (!buffer)
		return;
	struct budget *budget = buffer->budget;
	LOCKED(&budget->lock);
	budget->used_bytes -= buffer->bytes;
	pthread_cond_broadcast(&budget->given);
	if (buffer->bytes < MAPPED_BYTES_MIN) {
		buffer_free(buffer);
		return;
	}
	budget->kept_bytes += buffer->bytes;
	g_queue_push_head(&budget->kept, buffer);
	budget_trim(budget);
}
