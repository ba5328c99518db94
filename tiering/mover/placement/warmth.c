#include "mover/placement/warmth.h"

#include "mover/jobs.h"
#include "mover/placement/tracer.h"
#include "mover/reading/stream.h"

#define UNSAVED_FILES_MAX 16384
#define SAVES_PER_TRANSACTION 256

struct warmth {
	pthread_mutex_t lock;
	struct heat_tree *tree;
	GPtrArray *unsaved; /* References to files. */
};

struct saving {
	uint64_t id;
	bool is_directory;
	size_t bytes;
	uint8_t record[HEAT_RECORD_BYTES];
};

static double warmth_now_s(void)
{
	return (double)clock_wall_ns() / NS_PER_S;
}

static void warmth_watch(void *arg, uint64_t ino, uint64_t parent, uint64_t files, bool gone)
{
	struct warmth *warmth = arg;
	LOCKED(&warmth->lock);
	if (gone)
		heat_tree_remove(warmth->tree, ino);
	else
		heat_tree_set(warmth->tree, ino, parent, files);
}

static void warmth_load(void *arg, uint64_t ino, const void *record, size_t bytes)
{
	heat_tree_load(((struct warmth *)arg)->tree, ino, record, bytes);
}

int warmth_open(struct tiers *tiers)
{
	struct warmth *warmth = tiers->warmth = g_new0(struct warmth, 1);
	pthread_mutex_init(&warmth->lock, NULL);
	warmth->tree = heat_tree_new();
	warmth->unsaved = g_ptr_array_new();
	TRY(index_watch_directories(tiers->index, warmth_watch, warmth));
	return index_scan_directory_heat(tiers->index, warmth_load, warmth);
}

void warmth_free(struct warmth *warmth)
{
	heat_tree_free(warmth->tree);
	g_ptr_array_unref(warmth->unsaved);
	g_free(warmth);
}

struct heat warmth_stored(struct tiers *tiers, uint64_t content)
{
	g_autoptr(GBytes) record = NULL;
	if (index_get_heat(tiers->index, content, &record) < 0)
		return (struct heat){0};
	return heat_decode(g_bytes_get_data(record, NULL), g_bytes_get_size(record));
}

struct heat warmth_content_heat(struct tiers *tiers, const struct content *content)
{
	AUTO_FILE struct file *file = files_find(tiers, content->ino);
	if (!file)
		return warmth_stored(tiers, content->id);
	LOCKED(&tiers->warmth->lock);
	return file->heat;
}

void warmth_read(struct file *file)
{
	struct warmth *warmth = file->tiers->warmth;
	pthread_mutex_lock(&warmth->lock);
	heat_read(warmth->tree, file->parent, &file->heat, warmth_now_s());
	file->newcomer_ticks = heat_next_read_s(warmth->tree, file->parent, &file->heat, warmth_now_s()) /
			       heat_tick_s(warmth->tree);
	atomic_store_explicit(
		&file->dataset,
		heat_tree_ancestor(warmth->tree, file->parent, file->tiers->config->metrics.dataset_depth),
		memory_order_relaxed);
	bool first = !file->heat_unsaved;
	file->heat_unsaved = true;
	if (first)
		g_ptr_array_add(warmth->unsaved, file_ref(file));
	bool full = first && warmth->unsaved->len % UNSAVED_FILES_MAX == 0;
	pthread_mutex_unlock(&warmth->lock);
	if (full)
		warmth_save_soon(file->tiers);
}

uint64_t warmth_tree_files(struct tiers *tiers, uint64_t directory)
{
	LOCKED(&tiers->warmth->lock);
	return heat_tree_files(tiers->warmth->tree, directory);
}

void warmth_moved(struct tiers *tiers, uint64_t ino, uint64_t parent)
{
	AUTO_FILE struct file *file = files_find(tiers, ino);
	LOCKED(&tiers->warmth->lock);
	if (file)
		file->parent = parent;
}

double warmth_next_read_s(struct file *file)
{
	struct warmth *warmth = file->tiers->warmth;
	LOCKED(&warmth->lock);
	return heat_next_read_s(warmth->tree, file->parent, &file->heat, warmth_now_s());
}

double warmth_newcomer_s(struct file *file)
{
	double now_s = warmth_next_read_s(file);
	LOCKED(&file->tiers->warmth->lock);
	return MAX(file->newcomer_ticks * heat_tick_s(file->tiers->warmth->tree), now_s);
}

uint64_t warmth_last_tick(struct file *file)
{
	LOCKED(&file->tiers->warmth->lock);
	return file->heat.last_tick;
}

double warmth_content_next_read_s(struct tiers *tiers, const struct content *content)
{
	AUTO_FILE struct file *file = files_find(tiers, content->ino);
	if (file)
		return warmth_next_read_s(file);

	struct inode inode;
	uint64_t parent = index_get_inode(tiers->index, content->ino, &inode) == 0 ? inode.parent : ROOT_INO;
	struct heat heat = warmth_stored(tiers, content->id);
	LOCKED(&tiers->warmth->lock);
	return heat_next_read_s(tiers->warmth->tree, parent, &heat, warmth_now_s());
}

void warmth_read_open_files(struct tiers *tiers)
{
	g_autoptr(GPtrArray) files = files_in_use(tiers, false);
	for (unsigned i = 0; i < files->len; i++) {
		struct file *file = files->pdata[i];
		/* A shard that takes a minute to stream is still read only once an epoch. */
		if (clock_steady_ns() - file->opened_ns < tiers->config->held_after_ns)
			continue;
		warmth_read(file);
		tracer_note(tiers, TRACE_HELD, file->ino);
		stream_reconsider(file);
	}
}

static void warmth_add_directory(void *savings, uint64_t directory, const uint8_t *record, size_t bytes)
{
	struct saving saving = {.id = directory, .is_directory = true, .bytes = bytes};
	memcpy(saving.record, record, bytes);
	g_array_append_val(savings, saving);
}

/* Returns the files whose heat is in `savings`; they must stay in memory until it is stored. */
static GPtrArray *warmth_collect(struct warmth *warmth, GArray *savings)
{
	LOCKED(&warmth->lock);
	GPtrArray *files = warmth->unsaved;
	warmth->unsaved = g_ptr_array_new();
	g_ptr_array_set_free_func(files, (GDestroyNotify)file_unref);
	for (unsigned i = 0; i < files->len; i++) {
		struct file *file = files->pdata[i];
		struct saving saving = {.id = file->content};
		saving.bytes = heat_encode(&file->heat, saving.record);
		file->heat_unsaved = false;
		LOCKED(&file->tiers->files->lock);
		if (!file->gone)
			g_array_append_val(savings, saving);
	}
	heat_tree_save(warmth->tree, warmth_add_directory, savings);
	return files;
}

int warmth_save(struct tiers *tiers, struct error *err)
{
	g_autoptr(GArray) savings = g_array_new(FALSE, FALSE, sizeof(struct saving));
	G_GNUC_UNUSED g_autoptr(GPtrArray) files = warmth_collect(tiers->warmth, savings);
	for (unsigned done = 0; done < savings->len;) {
		TRANSACTION(tiers->index);
		for (unsigned end = MIN(done + SAVES_PER_TRANSACTION, savings->len); done < end; done++) {
			struct saving *saving = &g_array_index(savings, struct saving, done);
			struct inode directory;
			if (!saving->is_directory)
				index_put_heat(tiers->index, saving->id, saving->record, saving->bytes);
			else if (index_get_inode(tiers->index, saving->id, &directory) == 0 &&
				 directory.names)
				index_put_directory_heat(tiers->index, saving->id, saving->record,
							 saving->bytes);
		}
		TRY(index_commit(tiers->index, err));
	}
	return 0;
}

static int warmth_save_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	return warmth_save(tiers, err);
}

void warmth_save_soon(struct tiers *tiers)
{
	job_start(tiers, &(struct job){.run = warmth_save_job, .pool = tiers->move_pool});
}
