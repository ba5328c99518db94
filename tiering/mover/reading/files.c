#include "mover/reading/files.h"

#include "mover/placement/warmth.h"
#include "store/frames.h"

#include <fcntl.h>

#define IDLE_FILES_MAX 65536
#define CACHED_FDS_MAX 256

struct files *files_new(void)
{
	struct files *files = g_new0(struct files, 1);
	pthread_mutex_init(&files->lock, NULL);
	files->by_ino = g_hash_table_new(g_int64_hash, g_int64_equal);
	files->opened = g_hash_table_new(NULL, NULL);
	files->written = g_hash_table_new(NULL, NULL);
	files->orphans = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	return files;
}

static void file_close_fd(struct file *file, bool write)
{
	if (file->fds[write] < 0)
		return;
	while (file->fd_users[write]) /* A request that has replied may have yet to let go. */
		g_usleep(50);
	close(scope_take_fd(&file->fds[write]));
	file->tiers->files->cached_fds--;
}

void files_free(struct tiers *tiers)
{
	/* Backing ids are left alone: they end with the connection, or pass to the next worker. */
	GHashTableIter each;
	void *file;
	for (g_hash_table_iter_init(&each, tiers->files->by_ino);
	     g_hash_table_iter_next(&each, NULL, &file);) {
		file_close_fd(file, false);
		file_close_fd(file, true);
		g_clear_pointer(&((struct file *)file)->frames, frames_unref);
		g_free(file);
	}
	g_hash_table_unref(tiers->files->by_ino);
	g_hash_table_unref(tiers->files->opened);
	g_hash_table_unref(tiers->files->written);
	g_hash_table_unref(tiers->files->orphans);
	g_free(tiers->files);
}

void file_release_copy(struct file *file)
{
	file_close_fd(file, false);
	g_clear_pointer(&file->frames, frames_unref);
	if (file->backing_id)
		file->tiers->hooks.detach(file->tiers->hooks.arg, file->backing_id);
	file->backing_id = 0;
}

void file_note_content(struct file *file, const struct content *content)
{
	if (file->serial != content->copy.serial)
		g_clear_pointer(&file->frames, frames_unref);
	file->plain = content->copy.form == COPY_PLAIN;
	file->compressed = content->copy.form == COPY_FRAMES;
	file->lent = content->copy.lent;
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
		g_queue_unlink(&file->tiers->files->idle, &file->idle_link);
	return file;
}

struct file *file_ref(struct file *file)
{
	LOCKED(&file->tiers->files->lock);
	return file_ref_locked(file);
}

struct file *files_find(struct tiers *tiers, uint64_t ino)
{
	LOCKED(&tiers->files->lock);
	return file_ref_locked(g_hash_table_lookup(tiers->files->by_ino, &ino));
}

/* Returns a file that is to be freed, if this made one so. */
static struct file *file_drop_reference(struct file *file)
{
	struct files *files = file->tiers->files;
	LOCKED(&files->lock);
	if (--file->references)
		return NULL;
	if (!file->gone) {
		g_queue_push_tail_link(&files->idle, &file->idle_link);
		if (files->idle.length <= IDLE_FILES_MAX)
			return NULL;
		file = g_queue_pop_head_link(&files->idle)->data;
	}
	g_hash_table_remove(files->by_ino, &file->ino);
	return file;
}

void file_unref(struct file *file)
{
	g_autofree struct file *unused = file ? file_drop_reference(file) : NULL;
	if (unused)
		file_release_copy(unused);
}

/* Adds a file, locked, unless another thread was quicker. */
static bool files_insert(struct tiers *tiers, struct file *file)
{
	LOCKED(&tiers->files->lock);
	if (g_hash_table_contains(tiers->files->by_ino, &file->ino) ||
	    pthread_mutex_trylock(&file->lock) != 0)
		return false;
	g_hash_table_insert(tiers->files->by_ino, &file->ino, file);
	return true;
}

int files_get(struct tiers *tiers, uint64_t ino, struct file **ret)
{
	while (!(*ret = files_find(tiers, ino))) {
		struct inode inode;
		int r = index_get_inode(tiers->index, ino, &inode);
		if (r < 0 || !inode.content)
			return r == -EIO ? r : -ESTALE;

		g_autofree struct file *file = g_new(struct file, 1);
		*file = (struct file){
			.tiers = tiers,
			.ino = ino,
			.content = inode.content,
			.lock = PTHREAD_MUTEX_INITIALIZER,
			.fds = {-1, -1},
			.parent = inode.parent,
			.heat = warmth_stored(tiers, inode.content),
			.references = 1,
			.idle_link.data = file,
		};
		if (!files_insert(tiers, file))
			continue;
		/* Read only now: a change to the copy needs this file's lock, so none can be missed. */
		struct content content;
		if (index_get_content(tiers->index, file->content, &content) == 0)
			file_note_content(file, &content);
		pthread_mutex_unlock(&file->lock);
		*ret = g_steal_pointer(&file);
		break;
	}
	return 0;
}

GPtrArray *files_in_use(struct tiers *tiers, bool only_written)
{
	GPtrArray *found = g_ptr_array_new_with_free_func((GDestroyNotify)file_unref);
	LOCKED(&tiers->files->lock);
	GHashTableIter each;
	void *file;
	g_hash_table_iter_init(&each, only_written ? tiers->files->written : tiers->files->opened);
	while (g_hash_table_iter_next(&each, &file, NULL))
		g_ptr_array_add(found, file_ref_locked(file));
	return found;
}

bool files_any_open(struct tiers *tiers)
{
	LOCKED(&tiers->files->lock);
	return g_hash_table_size(tiers->files->opened);
}

bool files_has_writers(struct tiers *tiers, uint64_t ino)
{
	LOCKED(&tiers->files->lock);
	struct file *file = g_hash_table_lookup(tiers->files->by_ino, &ino);
	return file && file->writers;
}

void file_add_handle(struct file *file, bool write)
{
	struct files *files = file->tiers->files;
	LOCKED(&files->lock);
	file->references++;
	if (!file->handles++) {
		g_hash_table_add(files->opened, file);
		file->opened_ns = clock_steady_ns();
	}
	if (write && !file->writers++)
		g_hash_table_add(files->written, file);
}

void file_remove_handle(struct file *file, bool write)
{
	struct files *files = file->tiers->files;
	pthread_mutex_lock(&files->lock);
	file->references--; /* The caller has another. */
	if (!--file->handles)
		g_hash_table_remove(files->opened, file);
	if (write && !--file->writers)
		g_hash_table_remove(files->written, file);
	pthread_mutex_unlock(&files->lock);

	if (!file->writers)
		file_close_fd(file, true);
	if (!file->handles)
		file_close_fd(file, false);
}

static bool file_cache_fd(struct file *file, bool write, int fd)
{
	struct files *files = file->tiers->files;
	if (file->fds[false] < 0 && file->fds[true] < 0)
		file->fds_serial = file->serial;
	if (fd < 0 || file->fds[write] >= 0 || file->fds_serial != file->serial ||
	    files->cached_fds >= CACHED_FDS_MAX)
		return false;
	files->cached_fds++;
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
			       : local_open_copy(file->tiers->tier[file->tier].local,
						 (struct local_name){file->content, file->serial},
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
