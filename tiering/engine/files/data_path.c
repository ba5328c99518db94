#include "data_path.h"

#include <fcntl.h>

#define SMALL_BYTES (256 << 10)
/* One inode in so many is looked for in memory, while small files are passed through. */
#define SAMPLE_EVERY 8
/* `cached_opens` counts the opens that found their file in memory, less MISS_COST for each that did
 * not. Serving starts when it reaches SERVE_AT, and ends at 0. */
#define SERVE_AT 256
#define MISS_COST 8

struct data_path {
	atomic_int cached_opens;
	atomic_bool serves_small_files;
};

struct data_path *data_path_new(void)
{
	return g_new0(struct data_path, 1);
}

bool data_path_is_served(const struct file *file)
{
	const struct engine *engine = file->engine;
	if (!engine->hooks.passes_through || !engine->hooks.passes_through(engine->hooks.arg))
		return true;
	return engine->data_path->serves_small_files && file->size_bytes <= SMALL_BYTES;
}

/* An update that is lost to a race does no harm, and a steady load writes nothing that cores share. */
static void data_path_count(struct engine *engine, int opens)
{
	int before = engine->data_path->cached_opens, count = CLAMP(before + opens, 0, SERVE_AT);
	if (count == before)
		return;
	engine->data_path->cached_opens = count;
	if (count == 0 || count == SERVE_AT)
		engine->data_path->serves_small_files = count;
}

static bool copy_is_cached(struct file *file)
{
	LOCKED(&file->lock); /* A move would take the descriptor for a reader's. */
	AUTO_CLOSE int fd =
		file->plain ? local_open_copy(file_local(file), file_copy_name(file), O_RDONLY) : -1;
	return fd >= 0 && local_page_is_cached(fd, 0);
}

void data_path_note_open(struct file *file, bool passed_through, bool planned)
{
	struct engine *engine = file->engine;
	if (!file->size_bytes || file->size_bytes > SMALL_BYTES)
		return;
	if (planned) /* The plan has read it from the disk, into the pages that passthrough uses. */
		data_path_count(engine, -MISS_COST);
	else if (passed_through && file->ino % SAMPLE_EVERY == 0)
		data_path_count(engine, SAMPLE_EVERY * (copy_is_cached(file) ? 1 : -MISS_COST));
	else if (!passed_through && engine->data_path->serves_small_files)
		data_path_count(engine, 1);
}

void data_path_note_disk_read(const struct file *file)
{
	if (file->size_bytes <= SMALL_BYTES)
		data_path_count(file->engine, -MISS_COST);
}
