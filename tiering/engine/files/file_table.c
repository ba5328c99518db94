#include "file_table.h"

#include "heat_table.h"
#include "store/frames.h"

#include <fcntl.h>

#define IDLE_FILES_MAX 65536
#define CACHED_FDS_MAX 256

struct file_table {
	pthread_mutex_t lock;
	GHashTable *by_ino, *opened, *written;
	GQueue idle;
	atomic_uint cached_fds;
};

struct file_table *file_table_new(void)
{
	struct file_table *table = g_new0(struct file_table, 1);
	pthread_mutex_init(&table->lock, NULL);
	table->by_ino = g_hash_table_new(g_int64_hash, g_int64_equal);
	table->opened = g_hash_table_new(NULL, NULL);
	table->written = g_hash_table_new(NULL, NULL);
	return table;
}

static void file_close_fd(struct file *file, bool write)
{
	if (file->fds[write] < 0)
		return;
	while (file->fd_users[write]) /* A request that has replied may have yet to let go. */
		g_usleep(50);
	close(scope_take_fd(&file->fds[write]));
	file->engine->file_table->cached_fds--;
}

void file_table_free(struct engine *engine)
{
	/* Backing ids are left alone: they end with the connection, or pass to the next worker. */
	GHashTableIter each;
	void *file;
	for (g_hash_table_iter_init(&each, engine->file_table->by_ino);
	     g_hash_table_iter_next(&each, NULL, &file);) {
		file_close_fd(file, false);
		file_close_fd(file, true);
		g_clear_pointer(&((struct file *)file)->frames, frames_unref);
		g_free(file);
	}
	g_hash_table_unref(engine->file_table->by_ino);
	g_hash_table_unref(engine->file_table->opened);
	g_hash_table_unref(engine->file_table->written);
	g_free(engine->file_table);
}

void file_release_copy(struct file *file)
{
	file_close_fd(file, false);
	g_clear_pointer(&file->frames, frames_unref);
	if (file->backing_id)
		file->engine->hooks.detach(file->engine->hooks.arg, file->backing_id);
	file->backing_id = 0;
}

void file_note_content(struct file *file, const struct content *content)
{
	if (file->serial != content->copy.serial)
		g_clear_pointer(&file->frames, frames_unref);
	file->plain = content->copy.form == COPY_PLAIN;
	file->compressed = content->copy.form == COPY_FRAMES;
	file->for_versions = content->copy.for_versions;
	file->sampled = content->copy.sampled;
	file->open = content->open;
	file->tier = content->copy.tier;
	file->serial = content->copy.serial;
	file->size_bytes = content->size_bytes;
	file->disk_bytes = content->copy.disk_bytes;
}

static struct file *file_ref_locked(struct file *file)
{
	if (file && !file->references++)
		g_queue_unlink(&file->engine->file_table->idle, &file->idle_link);
	return file;
}

struct file *file_ref(struct file *file)
{
	LOCKED(&file->engine->file_table->lock);
	return file_ref_locked(file);
}

struct file *file_find(struct engine *engine, uint64_t ino)
{
	LOCKED(&engine->file_table->lock);
	return file_ref_locked(g_hash_table_lookup(engine->file_table->by_ino, &ino));
}

/* Returns a file that is to be freed, if this made one so. */
static struct file *file_drop_reference(struct file *file)
{
	struct file_table *table = file->engine->file_table;
	LOCKED(&table->lock);
	if (--file->references)
		return NULL;
	if (!file->gone) {
		g_queue_push_tail_link(&table->idle, &file->idle_link);
		if (table->idle.length <= IDLE_FILES_MAX)
			return NULL;
		file = g_queue_pop_head_link(&table->idle)->data;
	}
	g_hash_table_remove(table->by_ino, &file->ino);
	return file;
}

void file_unref(struct file *file)
{
	g_autofree struct file *unused = file ? file_drop_reference(file) : NULL;
	if (unused)
		file_release_copy(unused);
}

/* Adds a file, locked, unless another thread was quicker. */
static bool file_table_insert(struct engine *engine, struct file *file)
{
	LOCKED(&engine->file_table->lock);
	if (g_hash_table_contains(engine->file_table->by_ino, &file->ino) ||
	    pthread_mutex_trylock(&file->lock) != 0)
		return false;
	g_hash_table_insert(engine->file_table->by_ino, &file->ino, file);
	return true;
}

int file_get(struct engine *engine, uint64_t ino, struct file **ret)
{
	while (!(*ret = file_find(engine, ino))) {
		struct inode inode;
		int r = index_get_inode(engine->index, ino, &inode);
		if (r < 0 || !inode.content)
			return r == -EIO ? r : -ESTALE;

		g_autofree struct file *file = g_new(struct file, 1);
		*file = (struct file){
			.engine = engine,
			.ino = ino,
			.content = inode.content,
			.lock = PTHREAD_MUTEX_INITIALIZER,
			.fds = {-1, -1},
			.parent = inode.parent,
			.heat = heat_table_stored(engine, inode.content),
			.references = 1,
			.idle_link.data = file,
		};
		if (!file_table_insert(engine, file))
			continue;
		/* Read only now: a change to the copy needs this file's lock, so none can be missed. */
		struct content content;
		if (index_get_content(engine->index, file->content, &content) == 0)
			file_note_content(file, &content);
		pthread_mutex_unlock(&file->lock);
		*ret = g_steal_pointer(&file);
		break;
	}
	return 0;
}

GPtrArray *file_table_in_use(struct engine *engine, bool only_written)
{
	GPtrArray *found = g_ptr_array_new_with_free_func((GDestroyNotify)file_unref);
	LOCKED(&engine->file_table->lock);
	GHashTableIter each;
	void *file;
	g_hash_table_iter_init(&each,
			       only_written ? engine->file_table->written : engine->file_table->opened);
	while (g_hash_table_iter_next(&each, &file, NULL))
		g_ptr_array_add(found, file_ref_locked(file));
	return found;
}

bool file_table_any_open(struct engine *engine)
{
	LOCKED(&engine->file_table->lock);
	return g_hash_table_size(engine->file_table->opened);
}

bool file_has_writers(struct engine *engine, uint64_t ino)
{
	LOCKED(&engine->file_table->lock);
	struct file *file = g_hash_table_lookup(engine->file_table->by_ino, &ino);
	return file && file->writers;
}

void file_add_handle(struct file *file, bool write)
{
	struct file_table *table = file->engine->file_table;
	LOCKED(&table->lock);
	file->references++;
	if (!file->handles++) {
		g_hash_table_add(table->opened, file);
		file->opened_ns = clock_steady_ns();
	}
	if (write && !file->writers++)
		g_hash_table_add(table->written, file);
}

void file_remove_handle(struct file *file, bool write)
{
	struct file_table *table = file->engine->file_table;
	pthread_mutex_lock(&table->lock);
	file->references--; /* The caller has another. */
	if (!--file->handles)
		g_hash_table_remove(table->opened, file);
	if (write && !--file->writers)
		g_hash_table_remove(table->written, file);
	pthread_mutex_unlock(&table->lock);

	if (!file->writers)
		file_close_fd(file, true);
	if (!file->handles)
		file_close_fd(file, false);
}

static bool file_cache_fd(struct file *file, bool write, int fd)
{
	struct file_table *table = file->engine->file_table;
	if (file->fds[false] < 0 && file->fds[true] < 0)
		file->fds_serial = file->serial;
	if (fd < 0 || file->fds[write] >= 0 || file->fds_serial != file->serial ||
	    table->cached_fds >= CACHED_FDS_MAX)
		return false;
	table->cached_fds++;
	file->fds[write] = fd;
	return true;
}

void file_keep_descriptor(struct file *file, int *fd)
{
	if (file_cache_fd(file, false, *fd))
		*fd = -1;
}

struct copy_fd file_descriptor(struct file *file, bool write)
{
	LOCKED(&file->lock);
	struct copy_fd copy = {file->fds[write], &file->fd_users[write], file->serial, file->write_opens,
			       file->tier};
	if (file->plain && copy.fd >= 0 && file->fds_serial == file->serial) {
		++*copy.users;
		return copy;
	}
	copy.fd = !file->plain ? -ENODATA
			       : local_open_copy(file_local(file), file_copy_name(file),
						 write ? O_RDWR : O_RDONLY);
	if ((write ? file->writers : file->handles) && file_cache_fd(file, write, copy.fd))
		++*copy.users;
	else
		copy.users = NULL;
	return copy;
}

void copy_fd_done(const struct copy_fd *copy)
{
	if (copy->users)
		--*copy->users;
	else
		scope_close(&copy->fd);
}

void file_mark_gone(struct file *file)
{
	LOCKED(&file->engine->file_table->lock);
	file->gone = true;
}
