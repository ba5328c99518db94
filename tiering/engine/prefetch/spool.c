#include "spool.h"

#include "base/scope.h"
#include "base/text.h"
#include "store/transfer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define SPOOL_VERSION 1
#define SPOOL_FOLDER "tierfs.plans"
#define HEAD_BYTES 4096
#define FREE_STEP_BYTES (1 << 20)
/* Plans leave this much of the disk, or an eighth of it, to the index. */
#define DISK_FLOOR_BYTES (UINT64_C(64) << 20)

G_STATIC_ASSERT(sizeof(struct spool_head) <= HEAD_BYTES);

GArray *spool_list(const char *index_path)
{
	GArray *ids = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_autofree char *folder = g_build_filename(index_path, SPOOL_FOLDER, NULL);
	g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
	guint64 id;
	for (const char *name; listing && (name = g_dir_read_name(listing));)
		if (g_ascii_string_to_unsigned(name, 10, 0, UINT64_MAX, &id, NULL))
			g_array_append_val(ids, id);
	return ids;
}

static int spool_open(struct spool *spool, const char *index_path, uint64_t id, int flags)
{
	spool->path = g_strdup_printf("%s/" SPOOL_FOLDER "/%" PRIu64, index_path, id);
	spool->fd = open(spool->path, O_RDWR | O_NOFOLLOW | O_CLOEXEC | flags, 0600);
	return spool->fd < 0 ? -errno : 0;
}

int spool_create(struct spool *spool, const char *index_path, uint64_t id, uint64_t directory,
		 const struct caller *who, struct error *err)
{
	g_autofree char *folder = g_build_filename(index_path, SPOOL_FOLDER, NULL);
	mkdir(folder, 0700); /* If it is needed and fails, so does the open. */
	spool->head = (struct spool_head){SPOOL_VERSION, .directory = directory, .who = *who};
	int r = spool_open(spool, index_path, id, O_CREAT | O_TRUNC);
	if (r == 0)
		r = spool_save(spool);
	return r < 0 ? error_sys(err, r, "cannot start a plan in %s", folder) : 0;
}

int spool_load(struct spool *spool, const char *index_path, uint64_t id)
{
	TRY(spool_open(spool, index_path, id, 0));
	TRY(transfer_read(spool->fd, &spool->head, sizeof(spool->head), 0));
	if (spool->head.version != SPOOL_VERSION || spool->head.who.group_count > CALLER_GROUPS_MAX)
		return -EPROTONOSUPPORT;
	spool->taken_mark = spool->head.read_mark;
	return 0;
}

void spool_close(struct spool *spool, bool remove)
{
	if (remove)
		unlink(spool->path);
	scope_close(&spool->fd);
	g_free(spool->path);
}

int spool_save(struct spool *spool)
{
	TRY(transfer_write(spool->fd, &spool->head, sizeof(spool->head), 0));
	if (spool->head.read_mark >= spool->freed_mark + FREE_STEP_BYTES) {
		spool->freed_mark = spool->head.read_mark;
		fallocate(spool->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, HEAD_BYTES,
			  (off_t)spool->freed_mark);
	}
	return 0;
}

static int spool_check_room(struct spool *spool)
{
	struct statvfs disk;
	if (fstatvfs(spool->fd, &disk) < 0)
		return -errno;
	return disk.f_bavail < MIN(DISK_FLOOR_BYTES / disk.f_frsize, disk.f_blocks / 8) ? -ENOSPC : 0;
}

int spool_append(struct spool *spool, uint64_t request, const char *data, size_t bytes, struct error *err)
{
	struct spool_head *head = &spool->head;
	if (head->last_append == request)
		return 0;
	int r = spool_check_room(spool);
	if (r == 0)
		r = transfer_write(spool->fd, data, bytes, HEAD_BYTES + head->bytes);
	if (r < 0)
		return error_sys(err, r, "cannot add to the plan in %s", spool->path);
	if (!head->bytes)
		head->separator = memchr(data, '\0', bytes) ? '\0' : '\n';
	head->bytes += bytes;
	head->last_append = request;
	return spool_save(spool);
}

/* Reads more after what is left in the buffer. False if there is no more. */
static bool spool_refill(struct spool *spool, const struct spool_head *head)
{
	size_t left = spool->end - spool->begin;
	memmove(spool->buffer, spool->buffer + spool->begin, left);
	spool->begin = 0;
	spool->end = left;
	uint64_t from = spool->taken_mark + left;
	size_t bytes = MIN(SPOOL_BUFFER_BYTES - left, head->bytes - from);
	if (!bytes || transfer_read(spool->fd, spool->buffer + left, bytes, HEAD_BYTES + from) < 0)
		return false;
	spool->end += bytes;
	return true;
}

static char *spool_consume(struct spool *spool, size_t bytes)
{
	spool->begin += bytes;
	spool->taken_mark += bytes;
	return spool->buffer + spool->begin - bytes;
}

/* The next record, with a terminator in place of its separator. */
static char *spool_take_record(struct spool *spool, const struct spool_head *head, size_t *ret_bytes)
{
	for (;;) {
		size_t left = spool->end - spool->begin;
		char *start = spool->buffer + spool->begin, *end = memchr(start, head->separator, left);
		if (end || (left && head->closed && spool->taken_mark + left == head->bytes)) {
			*ret_bytes = end ? (size_t)(end - start) : left;
			start[*ret_bytes] = '\0';
			return spool_consume(spool, *ret_bytes + (end != NULL));
		}
		if (left > PATH_MAX) {
			spool->overlong = true;
			spool_consume(spool, left);
		}
		if (!spool_refill(spool, head))
			return NULL;
	}
}

const char *spool_take(struct spool *spool, const struct spool_head *head)
{
	size_t bytes;
	for (char *path; (path = spool_take_record(spool, head, &bytes));) {
		bool spoiled = spool->overlong || bytes >= PATH_MAX || strlen(path) != bytes;
		spool->overlong = false;
		if (spoiled)
			return "";
		if (head->separator && bytes && path[bytes - 1] == '\r')
			path[bytes - 1] = '\0';
		if (head->separator)
			path += text_bom_bytes(path);
		if (path[0])
			return path;
	}
	return NULL;
}

void spool_skip_to(struct spool *spool, uint64_t mark)
{
	spool->taken_mark = mark;
	spool->begin = spool->end = 0;
}

struct spool *spool_fork(const struct spool *spool)
{
	struct spool *fork = g_new0(struct spool, 1);
	fork->fd = spool->fd;
	fork->taken_mark = spool->taken_mark;
	return fork;
}
