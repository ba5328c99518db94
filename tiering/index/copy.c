/* Writing an open index out row by row, which needs only the files that it has open, and none by name. */
#include "index/copy.h"

#include "table.h"

#define BATCH_ROWS 4096

static void copy_rows(struct index *index, rocksdb_t *copy, char **failure)
{
	rocksdb_iterator_t *rows = rocksdb_create_iterator(index->db, index->reading);
	rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
	for (rocksdb_iter_seek_to_first(rows); rocksdb_iter_valid(rows) && !*failure;
	     rocksdb_iter_next(rows)) {
		size_t key_bytes, value_bytes;
		const char *key = rocksdb_iter_key(rows, &key_bytes);
		const char *value = rocksdb_iter_value(rows, &value_bytes);
		rocksdb_writebatch_put(batch, key, key_bytes, value, value_bytes);
		if (rocksdb_writebatch_count(batch) == BATCH_ROWS) {
			rocksdb_write(copy, index->writing, batch, failure);
			rocksdb_writebatch_clear(batch);
		}
	}
	if (!*failure)
		rocksdb_iter_get_error(rows, failure);
	if (!*failure)
		rocksdb_write(copy, index->writing, batch, failure);
	if (!*failure)
		rocksdb_flush_wal(copy, 1, failure);
	rocksdb_writebatch_destroy(batch);
	rocksdb_iter_destroy(rows);
}

int index_copy(struct index *index, const char *path, struct error *err)
{
	g_autofree char *failure = NULL;
	rocksdb_destroy_db(index->options, path, &failure);
	rocksdb_t *copy = failure ? NULL : rocksdb_open(index->options, path, &failure);
	if (copy) {
		copy_rows(index, copy, &failure);
		rocksdb_close(copy);
	}
	return failure ? error_set(err, -EIO, "cannot copy the index to %s: %s", path, failure) : 0;
}
