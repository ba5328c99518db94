#include "index/verify.h"

#include "table.h"

#include <fcntl.h>
#include <sys/stat.h>

#define DAMAGE_NOTE "DAMAGED"

int index_refuse(const char *path, const char *cause, struct error *err)
{
	return error_set(err, -EBADMSG,
			 "the index in %s is damaged (%s); rebuild it with 'tierfs recover', which takes the "
			 "same options as 'tierfs mount'",
			 path, cause);
}

void index_note_damage(struct index *index)
{
	if (atomic_exchange(&index->damaged, true))
		return;
	g_autofree char *note = g_build_filename(index->path, DAMAGE_NOTE, NULL);
	AUTO_CLOSE G_GNUC_UNUSED int fd = open(note, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
}

bool index_is_damaged(struct index *index)
{
	g_autofree char *note = g_build_filename(index->path, DAMAGE_NOTE, NULL);
	return index->damaged || access(note, F_OK) == 0;
}

bool index_has_remains(const char *path)
{
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	for (const char *name; directory && (name = g_dir_read_name(directory));)
		if (g_str_has_suffix(name, ".sst") || g_str_has_suffix(name, ".log"))
			return true;
	return false;
}

int index_verify(struct index *index, struct error *err)
{
	rocksdb_readoptions_t *options = rocksdb_readoptions_create();
	rocksdb_readoptions_set_fill_cache(options, 0);
	rocksdb_iterator_t *rows = rocksdb_create_iterator(index->db, options);
	for (rocksdb_iter_seek_to_first(rows); rocksdb_iter_valid(rows);)
		rocksdb_iter_next(rows); /* RocksDB checks each block against its checksum. */
	g_autofree char *failure = NULL;
	rocksdb_iter_get_error(rows, &failure);
	rocksdb_iter_destroy(rows);
	rocksdb_readoptions_destroy(options);
	if (!failure)
		return 0;
	if (!table_means_damage(failure))
		return error_set(err, -EIO, "cannot read the index in %s: %s", index->path, failure);
	index_note_damage(index);
	return index_refuse(index->path, failure, err);
}

uint64_t index_synced_position(struct index *index)
{
	return index->synced_position;
}
