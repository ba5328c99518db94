/* Opening the database, transactions, syncs and ids. */
#include "index/index.h"

#include "base/log.h"
#include "index/verify.h"
#include "table.h"

#include <assert.h>

#define IDS_PER_BLOCK 65536

static _Thread_local const struct index *transaction_held;

uint64_t index_buffer_bytes(uint64_t memory_bytes)
{
	/* A small buffer is also a short log to replay, and so a quick restart. */
	return MIN(memory_bytes / 32, 16 << 20);
}

static void index_configure(struct index *index, uint64_t memory_bytes)
{
	index->cache = rocksdb_cache_create_lru(memory_bytes / 8);
	index->recent = recent_new(memory_bytes / 64);

	rocksdb_block_based_table_options_t *table = rocksdb_block_based_options_create();
	rocksdb_block_based_options_set_block_cache(table, index->cache);
	rocksdb_block_based_options_set_filter_policy(table, rocksdb_filterpolicy_create_bloom_full(10));
	/* A whole file's filter can outgrow a shard of the cache, and would then be read for every lookup. */
	rocksdb_block_based_options_set_index_type(
		table, rocksdb_block_based_table_index_type_two_level_index_search);
	rocksdb_block_based_options_set_partition_filters(table, 1);
	rocksdb_block_based_options_set_cache_index_and_filter_blocks(table, 1);
	rocksdb_block_based_options_set_pin_l0_filter_and_index_blocks_in_cache(table, 1);
	rocksdb_block_based_options_set_format_version(table, 5); /* The newest that RocksDB 6.11 has. */

	/* Each table's rows arrive nearly in order, so an insert starts where that table's last one ended. */
	rocksdb_options_t *defaults = rocksdb_options_create(),
			  *options = index->options = rocksdb_options_create();
	g_autofree char *failure = NULL;
	rocksdb_get_options_from_string(defaults, "memtable_insert_with_hint_prefix_extractor=fixed:1",
					options, &failure);
	rocksdb_options_destroy(defaults);
	if (failure)
		g_error("RocksDB refuses an option: %s", failure);
	rocksdb_options_set_block_based_table_factory(options, table);
	rocksdb_block_based_options_destroy(table);
	rocksdb_options_set_create_if_missing(options, 1);
	rocksdb_options_set_compression(options, rocksdb_lz4_compression);
	rocksdb_options_set_write_buffer_size(options, index_buffer_bytes(memory_bytes));
	rocksdb_options_set_max_write_buffer_number(options, 3);
	rocksdb_options_set_memtable_prefix_bloom_size_ratio(options, 0.05);
	rocksdb_options_set_memtable_whole_key_filtering(options, 1);
	rocksdb_options_set_target_file_size_base(options, 8 << 20);
	rocksdb_options_set_level_compaction_dynamic_level_bytes(options, 1);
	/* The last level has most rows, and a filter there costs a read to save one. */
	rocksdb_options_set_optimize_filters_for_hits(options, 1);
	rocksdb_options_set_max_open_files(options, 1024);
	rocksdb_options_set_table_cache_numshardbits(options, 4);
	rocksdb_options_set_skip_stats_update_on_db_open(options, 1);
	rocksdb_options_set_max_file_opening_threads(options, 1);
	rocksdb_options_set_max_manifest_file_size(options, 8 << 20);
	rocksdb_options_set_manifest_preallocation_size(options, 64 << 10);
	rocksdb_options_set_info_log_level(options, 2);
	rocksdb_options_set_keep_log_file_num(options, 2);
	rocksdb_options_set_max_log_file_size(options, 1 << 20);
	rocksdb_options_set_stats_dump_period_sec(options, 0);
}

void index_watch_room(struct index *index, void (*full)(void *arg), void *arg)
{
	index->full_arg = arg;
	index->full = full;
}

static int index_write_failure(struct index *index, const char *failure, struct error *err)
{
	/* RocksDB gives the cause only as text. */
	bool full = strstr(failure, "No space") || strstr(failure, "Disk quota exceeded");
	if (g_str_has_prefix(failure, "Corruption")) /* A compaction met it. */
		index_note_damage(index);
	if (full && index->full)
		index->full(index->full_arg);
	return error_set(err, full ? -ENOSPC : -EIO, "cannot write the index in %s: %s", index->path,
			 failure);
}

/* Writes one number at once and durably, outside the batch. */
static int index_store_number(struct index *index, enum table table, uint64_t number, struct error *err)
{
	uint8_t value[RECORD_BYTES_MAX];
	char key = (char)table;
	g_autofree char *failure = NULL;
	rocksdb_put(index->db, index->writing_durably, &key, 1, (char *)value,
		    table_encode(record_number, &number, value), &failure);
	return failure ? index_write_failure(index, failure, err) : 0;
}

static int index_load(struct index *index, struct error *err)
{
	struct row row;
	uint64_t format = INDEX_FORMAT;
	int r = table_get(index, row_begin(&row, TABLE_FORMAT), record_number, &format);
	if (r == -ENOENT)
		TRY(index_store_number(index, TABLE_FORMAT, format, err));
	if (format > INDEX_FORMAT)
		return error_set(err, -EPROTO,
				 "the index in %s has format %" PRIu64
				 ", and this tierfs reads up to %d; upgrade tierfs",
				 index->path, format, INDEX_FORMAT);

	index->ids_reserved = ROOT_INO + 2; /* Readdir keeps the lowest cookies for "." and "..". */
	if (r == -EIO ||
	    table_get(index, row_begin(&row, TABLE_IDS), record_number, &index->ids_reserved) == -EIO ||
	    table_get(index, row_begin(&row, TABLE_TOTALS), record_totals, &index->totals) == -EIO)
		return index_refuse(index->path, "its first records cannot be read", err);
	index->last_id = index->ids_reserved;
	return 0;
}

bool index_exists(const char *path)
{
	g_autofree char *current = g_build_filename(path, "CURRENT", NULL);
	return access(current, F_OK) == 0;
}

static int index_explain_open(const char *path, const char *failure, struct error *err)
{
	if (strstr(failure, "unknown checksum type 4")) /* XXH3, the default from RocksDB 7.8. */
		return error_set(
			err, -EPROTO,
			"the index in %s was written with a newer RocksDB than this tierfs was built "
			"with; use the tarball, or the build that made it",
			path);
	if (table_means_damage(failure))
		return index_refuse(path, failure, err);
	return error_set(err, -EIO, "cannot open the index in %s: %s", path, failure);
}

int index_open(const char *path, uint64_t memory_bytes, struct index **ret, struct error *err)
{
	struct index *index = g_new0(struct index, 1);
	index->path = g_strdup(path);
	index->transaction = LOCK_OF_RANK(RANK_TRANSACTION);
	pthread_mutex_init(&index->totals_lock, NULL);
	pthread_mutex_init(&index->sync_lock, NULL);
	index->batch = rocksdb_writebatch_wi_create(0, 1);
	index->batch_directories = g_array_new(FALSE, FALSE, sizeof(struct directory_change));
	index->reading = rocksdb_readoptions_create();
	index->writing = rocksdb_writeoptions_create();
	index->writing_durably = rocksdb_writeoptions_create();
	rocksdb_writeoptions_set_sync(index->writing_durably, 1);
	index_configure(index, memory_bytes);

	g_autofree char *failure = NULL;
	index->db = rocksdb_open(index->options, path, &failure);
	int r = failure ? index_explain_open(path, failure, err) : index_load(index, err);
	if (r < 0) {
		index_close(index);
		return r;
	}
	*ret = index;
	return 0;
}

void index_close(struct index *index)
{
	if (index->db)
		rocksdb_close(index->db);
	rocksdb_options_destroy(index->options);
	rocksdb_cache_destroy(index->cache);
	recent_free(index->recent);
	rocksdb_readoptions_destroy(index->reading);
	rocksdb_writeoptions_destroy(index->writing);
	rocksdb_writeoptions_destroy(index->writing_durably);
	rocksdb_writebatch_wi_destroy(index->batch);
	g_array_unref(index->batch_directories);
	g_free(index->path);
	g_free(index);
}

bool index_in_transaction(const struct index *index)
{
	return transaction_held == index;
}

static void index_reset_batch(struct index *index)
{
	if (rocksdb_writebatch_wi_count(index->batch))
		rocksdb_writebatch_wi_clear(index->batch);
	g_array_set_size(index->batch_directories, 0);
	index->batch_totals = index->totals;
	index->batch_failed = false;
}

struct index *index_begin(struct index *index)
{
	assert(!transaction_held);
	lock_take(&index->transaction);
	transaction_held = index;
	table_stop_counting();
	index_reset_batch(index);
	return index;
}

void index_end(struct index *const *index)
{
	recent_settle((*index)->recent, false);
	transaction_held = NULL;
	lock_release(&(*index)->transaction);
}

int index_commit(struct index *index, struct error *err)
{
	assert(index_in_transaction(index));
	if (index->batch_failed)
		return error_set(err, -EIO, "the index in %s failed; see the log", index->path);

	struct row row;
	if (memcmp(&index->batch_totals, &index->totals, sizeof(index->totals)) != 0)
		table_put(index, row_begin(&row, TABLE_TOTALS), record_totals, &index->batch_totals);
	if (!rocksdb_writebatch_wi_count(index->batch))
		return 0;

	g_autofree char *failure = NULL;
	rocksdb_write_writebatch_wi(index->db, index->writing, index->batch, &failure);
	if (failure) {
		index->batch_failed = true;
		return index_write_failure(index, failure, err);
	}

	recent_settle(index->recent, true);
	pthread_mutex_lock(&index->totals_lock);
	index->totals = index->batch_totals;
	pthread_mutex_unlock(&index->totals_lock);
	for (unsigned i = 0; index->watch && i < index->batch_directories->len; i++) {
		struct directory_change *change =
			&g_array_index(index->batch_directories, struct directory_change, i);
		index->watch(index->watch_arg, change->ino, change->parent, change->files, change->gone);
	}
	index_reset_batch(index);
	return 0;
}

uint64_t index_position(struct index *index)
{
	return rocksdb_get_latest_sequence_number(index->db);
}

int index_sync(struct index *index, uint64_t position, struct error *err)
{
	if (index->synced_position >= position)
		return 0;
	LOCKED(&index->sync_lock);
	if (index->synced_position >= position)
		return 0;

	uint64_t reached = index_position(index);
	g_autofree char *failure = NULL;
	rocksdb_flush_wal(index->db, 1, &failure);
	if (failure)
		return index_write_failure(index, failure, err);
	index->synced_position = reached;
	return 0;
}

uint64_t index_new_id(struct index *index)
{
	assert(index_in_transaction(index));
	if (index->last_id >= index->ids_reserved) {
		struct error err;
		if (index_store_number(index, TABLE_IDS, index->last_id + IDS_PER_BLOCK, &err) < 0) {
			log_error("%s", err.text);
			index->batch_failed = true;
		} else {
			index->ids_reserved = index->last_id + IDS_PER_BLOCK;
		}
	}
	return ++index->last_id;
}

uint64_t index_last_id(struct index *index)
{
	return index->last_id;
}

struct totals index_totals(struct index *index)
{
	LOCKED(&index->totals_lock);
	return index->totals;
}

void index_note_key_bytes(struct index *index, uint64_t key_bytes)
{
	index->batch_totals.key_bytes_max = MAX(index->batch_totals.key_bytes_max, key_bytes);
}

int index_get_meta(struct index *index, struct meta *ret)
{
	struct row row;
	return table_get(index, row_begin(&row, TABLE_META), record_meta, ret);
}

void index_put_meta(struct index *index, const struct meta *meta)
{
	struct row row;
	/* Here, as every mount stores the meta first, and one that is refused stores nothing. */
	table_put(index, row_begin(&row, TABLE_FORMAT), record_number, &(uint64_t){INDEX_FORMAT});
	table_put(index, row_begin(&row, TABLE_META), record_meta, meta);
}
