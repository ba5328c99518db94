#include "heat_table.h"

#include "engine/core/work.h"
#include "file_table.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "policy/record.h"

#define UNSAVED_FILES_MAX 16384
#define SAVES_PER_TRANSACTION 256

struct heat_table {
	struct lock lock;
	struct heat_tree *tree;
	GPtrArray *unsaved; /* References to files. */
};

struct saving {
	uint64_t id;
	bool is_directory;
	size_t bytes;
	uint8_t record[HEAT_RECORD_BYTES];
};

static double heat_table_now_s(void)
{
	return (double)clock_wall_ns() / NS_PER_S;
}

static void heat_table_watch(void *arg, uint64_t ino, uint64_t parent, uint64_t files, bool gone)
{
	struct heat_table *heat_table = arg;
	LOCKED(&heat_table->lock);
	if (gone)
		heat_tree_remove(heat_table->tree, ino);
	else
		heat_tree_set(heat_table->tree, ino, parent, files);
}

static void heat_table_load(void *arg, uint64_t ino, const void *record, size_t bytes)
{
	heat_tree_load(((struct heat_table *)arg)->tree, ino, record, bytes);
}

int heat_table_open(struct engine *engine)
{
	struct heat_table *heat_table = engine->heat_table = g_new0(struct heat_table, 1);
	heat_table->lock = LOCK_OF_RANK(RANK_MODULE);
	heat_table->tree = heat_tree_new();
	heat_table->unsaved = g_ptr_array_new();
	TRY(index_watch_directories(engine->index, heat_table_watch, heat_table));
	return index_scan_directory_heat(engine->index, heat_table_load, heat_table);
}

void heat_table_free(struct heat_table *heat_table)
{
	heat_tree_free(heat_table->tree);
	g_ptr_array_unref(heat_table->unsaved);
	g_free(heat_table);
}

struct heat heat_table_stored(struct engine *engine, uint64_t content)
{
	g_autoptr(GBytes) record = NULL;
	if (index_get_heat(engine->index, content, &record) < 0)
		return (struct heat){0};
	return heat_decode(g_bytes_get_data(record, NULL), g_bytes_get_size(record));
}

struct heat heat_table_content_heat(struct engine *engine, const struct content *content)
{
	AUTO_FILE struct file *file = file_find(engine, content->ino);
	if (!file)
		return heat_table_stored(engine, content->id);
	LOCKED(&engine->heat_table->lock);
	return file->heat;
}

void heat_table_read(struct file *file)
{
	struct heat_table *heat_table = file->engine->heat_table;
	double now_s = heat_table_now_s();
	AUTO_FILE struct file *unsaved = file_ref(file); /* Taken here, as every open waits for the lock. */
	lock_take(&heat_table->lock);
	heat_read(heat_table->tree, file->parent, &file->heat, now_s);
	file->newcomer_ticks =
		heat_next_read_s(heat_table->tree, file->parent, &file->heat) / heat_tick_s(heat_table->tree);
	atomic_store_explicit(&file->dataset,
			      heat_tree_ancestor(heat_table->tree, file->parent,
						 file->engine->config->metrics.dataset_depth),
			      memory_order_relaxed);
	bool first = !file->heat_unsaved;
	file->heat_unsaved = true;
	if (first)
		g_ptr_array_add(heat_table->unsaved, g_steal_pointer(&unsaved));
	bool full = first && heat_table->unsaved->len % UNSAVED_FILES_MAX == 0;
	lock_release(&heat_table->lock);
	if (full)
		heat_table_save_soon(file->engine);
}

struct heat_time heat_table_time(struct engine *engine)
{
	struct heat_table *heat_table = engine->heat_table;
	LOCKED(&heat_table->lock);
	return (struct heat_time){heat_last_tick(heat_table->tree), heat_tick_s(heat_table->tree)};
}

struct heat_time heat_table_tick(struct file *file)
{
	struct heat_table *heat_table = file->engine->heat_table;
	LOCKED(&heat_table->lock);
	file->heat.last_read_s = heat_table_now_s();
	uint64_t tick = heat_tick(heat_table->tree, file->heat.last_read_s);
	return (struct heat_time){tick, heat_tick_s(heat_table->tree)};
}

uint64_t heat_table_tree_files(struct engine *engine, uint64_t directory)
{
	LOCKED(&engine->heat_table->lock);
	return heat_tree_files(engine->heat_table->tree, directory);
}

void heat_table_moved(struct engine *engine, uint64_t ino, uint64_t parent)
{
	AUTO_FILE struct file *file = file_find(engine, ino);
	LOCKED(&engine->heat_table->lock);
	if (file)
		file->parent = parent;
}

double heat_table_next_read_s(struct file *file)
{
	struct heat_table *heat_table = file->engine->heat_table;
	LOCKED(&heat_table->lock);
	return heat_next_read_s(heat_table->tree, file->parent, &file->heat);
}

double heat_table_newcomer_s(struct file *file)
{
	double now_s = heat_table_next_read_s(file);
	LOCKED(&file->engine->heat_table->lock);
	return MAX(file->newcomer_ticks * heat_tick_s(file->engine->heat_table->tree), now_s);
}

uint64_t heat_table_last_tick(struct file *file)
{
	LOCKED(&file->engine->heat_table->lock);
	return file->heat.last_tick;
}

double heat_table_content_next_read_s(struct engine *engine, const struct content *content)
{
	AUTO_FILE struct file *file = file_find(engine, content->ino);
	if (file)
		return heat_table_next_read_s(file);

	struct inode inode;
	uint64_t parent = index_get_inode(engine->index, content->ino, &inode) == 0 ? inode.parent : ROOT_INO;
	struct heat heat = heat_table_stored(engine, content->id);
	LOCKED(&engine->heat_table->lock);
	return heat_next_read_s(engine->heat_table->tree, parent, &heat);
}

static void heat_table_add_directory(void *savings, uint64_t directory, const uint8_t *record, size_t bytes)
{
	struct saving saving = {.id = directory, .is_directory = true, .bytes = bytes};
	memcpy(saving.record, record, bytes);
	g_array_append_val(savings, saving);
}

/* Returns the files whose heat is in `savings`; they must stay in memory until it is stored. */
static GPtrArray *heat_table_collect(struct heat_table *heat_table, GArray *savings)
{
	LOCKED(&heat_table->lock);
	GPtrArray *files = heat_table->unsaved;
	heat_table->unsaved = g_ptr_array_new();
	g_ptr_array_set_free_func(files, (GDestroyNotify)file_unref);
	for (unsigned i = 0; i < files->len; i++) {
		struct file *file = files->pdata[i];
		struct saving saving = {.id = file->content};
		saving.bytes = heat_encode(&file->heat, saving.record);
		file->heat_unsaved = false;

		if (!file->gone)
			g_array_append_val(savings, saving);
	}
	heat_tree_save(heat_table->tree, heat_table_add_directory, savings);
	return files;
}

static int saving_compare(const void *a, const void *b)
{
	const struct saving *one = a, *other = b;
	return (one->id > other->id) - (one->id < other->id);
}

int heat_table_save(struct engine *engine, struct error *err)
{
	g_autoptr(GArray) savings = g_array_new(FALSE, FALSE, sizeof(struct saving));
	G_GNUC_UNUSED g_autoptr(GPtrArray) files = heat_table_collect(engine->heat_table, savings);
	g_array_sort(savings, saving_compare); /* The index takes rows in order much more quickly. */
	for (unsigned done = 0; done < savings->len;) {
		TRANSACTION(engine->index);
		for (unsigned end = MIN(done + SAVES_PER_TRANSACTION, savings->len); done < end; done++) {
			struct saving *saving = &g_array_index(savings, struct saving, done);
			struct inode directory;
			if (!saving->is_directory)
				index_put_heat(engine->index, saving->id, saving->record, saving->bytes);
			else if (index_get_inode(engine->index, saving->id, &directory) == 0 &&
				 directory.names)
				index_put_directory_heat(engine->index, saving->id, saving->record,
							 saving->bytes);
		}
		TRY(index_commit(engine->index, err));
	}
	return 0;
}

static int heat_table_save_work(struct engine *engine, const struct work *work, struct error *err)
{
	return heat_table_save(engine, err);
}

void heat_table_save_soon(struct engine *engine)
{
	work_start(engine, &(struct work){.run = heat_table_save_work, .pool = engine->move_pool});
}
