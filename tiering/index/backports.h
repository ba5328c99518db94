/* backports: the call that RocksDB 6.11 lacks. The build includes it everywhere if the library has none. */
#pragma once

#include <rocksdb/c.h>

/* A synced write, even of nothing, syncs every log before it. Unlike the real call, it holds up other writes
 * meanwhile. */
static inline void rocksdb_flush_wal(rocksdb_t *db, unsigned char sync, char **failure)
{
	rocksdb_writeoptions_t *options = rocksdb_writeoptions_create();
	rocksdb_writebatch_t *nothing = rocksdb_writebatch_create();
	rocksdb_writeoptions_set_sync(options, sync);
	rocksdb_write(db, options, nothing, failure);
	rocksdb_writebatch_destroy(nothing);
	rocksdb_writeoptions_destroy(options);
}
