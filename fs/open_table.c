#include "open_table.h"

#include "base/scope.h"

#include <sys/mman.h>

/* A worker may die holding ids that it had yet to record: one for each thread, and the kernel counts up. */
#define UNRECORDED_IDS_MAX 2048

struct open_table {
	struct open_table_memory *memory;
	pthread_mutex_t lock;
	GArray *free_handles, *free_backing;
	GHashTable *backing_slots; /* By id. */
	GHashTable *inherited;     /* An fh by the request that opened it. Never changes. */
	atomic_uint closing;
};

int open_table_map(int fd, struct open_table_memory **ret, struct error *err)
{
	struct open_table_memory *memory =
		mmap(NULL, sizeof(*memory), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return error_sys(err, -errno, "cannot map the table of open files");
	*ret = memory;
	if (memory->version != OPEN_TABLE_VERSION)
		return error_set(err, -EPROTO,
				 "this mount's table of open files has format %u, and this program reads %u; "
				 "unmount and mount again to use it",
				 memory->version, OPEN_TABLE_VERSION);
	return 0;
}

int open_table_create(struct error *err)
{
	const uint32_t version = OPEN_TABLE_VERSION;
	AUTO_CLOSE int fd = memfd_create("tierfs-open-table", MFD_CLOEXEC);
	if (fd < 0 || ftruncate(fd, sizeof(struct open_table_memory)) < 0 ||
	    pwrite(fd, &version, sizeof(version), 0) < 0)
		return error_sys(err, -errno, "cannot make the table of open files");
	return scope_take_fd(&fd);
}

struct open_table *open_table_open(struct open_table_memory *memory)
{
	struct open_table *table = g_new(struct open_table, 1);
	*table = (struct open_table){
		.memory = memory,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.free_handles = g_array_new(FALSE, FALSE, sizeof(uint32_t)),
		.free_backing = g_array_new(FALSE, FALSE, sizeof(uint32_t)),
		.backing_slots = g_hash_table_new(NULL, NULL),
		.inherited = g_hash_table_new(NULL, NULL),
	};
	for (uint32_t slot = 0; slot < memory->handle_slots; slot++) {
		const struct handle *handle = &memory->handles[slot];
		if (handle->fh)
			g_hash_table_insert(table->inherited, GSIZE_TO_POINTER(handle->unique),
					    GSIZE_TO_POINTER(handle->fh));
		else
			g_array_append_val(table->free_handles, slot);
	}
	for (uint32_t slot = 0; slot < memory->backing_slots; slot++) {
		if (memory->backing_ids[slot])
			g_hash_table_insert(table->backing_slots, GINT_TO_POINTER(memory->backing_ids[slot]),
					    GUINT_TO_POINTER(slot));
		else
			g_array_append_val(table->free_backing, slot);
	}
	return table;
}

void open_table_close(struct open_table *table)
{
	g_array_unref(table->free_handles);
	g_array_unref(table->free_backing);
	g_hash_table_unref(table->backing_slots);
	g_hash_table_unref(table->inherited);
	g_free(table);
}

/* Returns OPEN_TABLE_HANDLES if there is none. */
static uint32_t open_table_take_slot(GArray *free_slots, uint32_t *used)
{
	if (!free_slots->len)
		return *used < OPEN_TABLE_HANDLES ? (*used)++ : OPEN_TABLE_HANDLES;
	uint32_t slot = g_array_index(free_slots, uint32_t, free_slots->len - 1);
	g_array_set_size(free_slots, free_slots->len - 1);
	return slot;
}

uint64_t open_table_add_handle(struct open_table *table, const struct handle *handle)
{
	LOCKED(&table->lock);
	uint32_t slot = open_table_take_slot(table->free_handles, &table->memory->handle_slots);
	if (slot == OPEN_TABLE_HANDLES)
		return 0;
	struct handle *kept = &table->memory->handles[slot];
	kept->ino = handle->ino;
	kept->unique = handle->unique;
	kept->backing_id = handle->backing_id;
	kept->write = handle->write;
	kept->fh = ++table->memory->handles_issued * OPEN_TABLE_HANDLES + slot;
	return kept->fh;
}

bool open_table_remove_handle(struct open_table *table, uint64_t fh, struct handle *ret)
{
	LOCKED(&table->lock);
	uint32_t slot = fh % OPEN_TABLE_HANDLES;
	struct handle *kept = &table->memory->handles[slot];
	if (!fh || kept->fh != fh)
		return false;
	*ret = *kept;
	kept->fh = 0;
	g_array_append_val(table->free_handles, slot);
	table->closing++;
	return true;
}

void open_table_note_closed(struct open_table *table)
{
	table->closing--;
}

struct handle open_table_find_handle(struct open_table *table, uint64_t fh)
{
	LOCKED(&table->lock);
	const struct handle *handle = &table->memory->handles[fh % OPEN_TABLE_HANDLES];
	return fh && handle->fh == fh ? *handle : (struct handle){0};
}

const struct handle *open_table_inherited_handle(struct open_table *table, uint64_t unique)
{
	uint64_t fh = GPOINTER_TO_SIZE(g_hash_table_lookup(table->inherited, GSIZE_TO_POINTER(unique)));
	return fh ? &table->memory->handles[fh % OPEN_TABLE_HANDLES] : NULL;
}

void open_table_each_handle(struct open_table *table, void (*visit)(void *arg, const struct handle *handle),
			    void *arg)
{
	for (uint32_t slot = 0; slot < table->memory->handle_slots; slot++)
		if (table->memory->handles[slot].fh)
			visit(arg, &table->memory->handles[slot]);
}

unsigned open_table_count_handles(struct open_table *table)
{
	LOCKED(&table->lock);
	return table->memory->handle_slots - table->free_handles->len + table->closing;
}

bool open_table_add_backing(struct open_table *table, int backing_id)
{
	LOCKED(&table->lock);
	uint32_t slot = open_table_take_slot(table->free_backing, &table->memory->backing_slots);
	if (slot == OPEN_TABLE_HANDLES)
		return false;
	table->memory->backing_ids[slot] = table->memory->last_backing_id = backing_id;
	g_hash_table_insert(table->backing_slots, GINT_TO_POINTER(backing_id), GUINT_TO_POINTER(slot));
	return true;
}

void open_table_remove_backing(struct open_table *table, int backing_id)
{
	LOCKED(&table->lock);
	void *found;
	if (!g_hash_table_steal_extended(table->backing_slots, GINT_TO_POINTER(backing_id), NULL, &found))
		return;
	uint32_t slot = GPOINTER_TO_UINT(found);
	table->memory->backing_ids[slot] = 0;
	g_array_append_val(table->free_backing, slot);
}

static void open_table_note_used(void *used, const struct handle *handle)
{
	g_hash_table_add(used, GINT_TO_POINTER(handle->backing_id));
}

void open_table_drop_idle_backing(struct open_table *table, void (*drop)(void *arg, int backing_id),
				  void *arg)
{
	g_autoptr(GHashTable) used = g_hash_table_new(NULL, NULL);
	open_table_each_handle(table, open_table_note_used, used);
	for (uint32_t slot = 0; slot < table->memory->backing_slots; slot++) {
		int id = table->memory->backing_ids[slot];
		if (id && !g_hash_table_contains(used, GINT_TO_POINTER(id))) {
			drop(arg, id);
			open_table_remove_backing(table, id);
		}
	}
	int64_t last = table->memory->last_backing_id;
	for (int64_t id = MAX(last - UNRECORDED_IDS_MAX, 1); id < MIN(last + UNRECORDED_IDS_MAX, INT_MAX);
	     id++)
		if (!g_hash_table_contains(used, GINT_TO_POINTER(id)))
			drop(arg, (int)id);
}
