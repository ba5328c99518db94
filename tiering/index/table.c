#include "table.h"

#include "base/log.h"

#include <assert.h>

struct row *row_begin(struct row *row, enum table table)
{
	row->data[0] = (char)table;
	row->bytes = 1;
	return row;
}

struct row *row_text(struct row *row, const char *text, size_t bytes)
{
	assert(row->bytes + bytes <= sizeof(row->data));
	memcpy(row->data + row->bytes, text, bytes);
	row->bytes += bytes;
	return row;
}

struct row *row_number(struct row *row, uint64_t number)
{
	uint64_t big = GUINT64_TO_BE(number);
	return row_text(row, (const char *)&big, sizeof(big));
}

struct row *row_of_id(struct row *row, enum table table, uint64_t id)
{
	return row_number(row_begin(row, table), id);
}

struct row *row_of_name(struct row *row, enum table table, uint64_t id, const char *name)
{
	return row_text(row_of_id(row, table, id), name, strlen(name));
}

struct row *row_of_key(struct row *row, enum table table, const char *key)
{
	return row_text(row_begin(row, table), key, strlen(key));
}

uint64_t row_read_number(const char *data)
{
	uint64_t big;
	memcpy(&big, data, sizeof(big));
	return GUINT64_FROM_BE(big);
}

void table_stop_counting(void)
{
	static _Thread_local bool stopped;
	if (!stopped)
		rocksdb_set_perf_level(rocksdb_disable);
	stopped = true;
}

bool table_means_damage(const char *failure)
{
	return g_str_has_prefix(failure, "Corruption") || strstr(failure, "No such file");
}

int table_fail(struct index *index, const char *cause)
{
	bool damage = table_means_damage(cause);
	log_error("cannot read the index in %s: %s%s", index->path, cause,
		  damage ? "; unmount, and run 'tierfs recover'" : "");
	if (damage)
		index_note_damage(index);
	if (index_in_transaction(index))
		index->batch_failed = true;
	return -EIO;
}

int table_decode(struct index *index, const char *value, size_t bytes, codec_fn *fields, void *ret)
{
	if (!bytes || value[0] != RECORD_VERSION)
		return table_fail(index, "a record is of an unknown version");
	struct codec codec = {.at = (uint8_t *)value + 1, .end = (uint8_t *)value + bytes};
	fields(&codec, ret);
	return codec.bad ? table_fail(index, "Corruption: a record is malformed") : 0;
}

size_t table_encode(codec_fn *fields, const void *record, uint8_t *buffer)
{
	buffer[0] = RECORD_VERSION;
	struct codec codec = {.writing = true, .at = buffer + 1, .end = buffer + RECORD_BYTES_MAX};
	fields(&codec, (void *)record);
	assert(!codec.bad);
	return (size_t)(codec.at - buffer);
}

/* 0 for a row of any other table. Ids that are issued together get slots that are together. */
static uint64_t table_recent_key(const struct row *row)
{
	bool is_content = row->data[0] == TABLE_CONTENT;
	return is_content || row->data[0] == TABLE_INODE ? 2 * row_read_number(row->data + 1) + is_content
							 : 0;
}

static void table_note_change(struct index *index, const struct row *row, const void *value, size_t bytes)
{
	assert(index_in_transaction(index));
	if (table_recent_key(row))
		recent_change(index->recent, table_recent_key(row), value, bytes);
}

static int table_fetch(struct index *index, const struct row *row, char **ret_value, size_t *ret_bytes)
{
	g_autofree char *failure = NULL;
	table_stop_counting();
	if (index_in_transaction(index))
		*ret_value = rocksdb_writebatch_wi_get_from_batch_and_db(
			index->batch, index->db, index->reading, row->data, row->bytes, ret_bytes, &failure);
	else
		*ret_value =
			rocksdb_get(index->db, index->reading, row->data, row->bytes, ret_bytes, &failure);
	if (failure)
		return table_fail(index, failure);
	return *ret_value ? 0 : -ENOENT;
}

int table_get_bytes(struct index *index, const struct row *row, GBytes **ret)
{
	char *value;
	size_t bytes;
	TRY(table_fetch(index, row, &value, &bytes));
	*ret = g_bytes_new_take(value, bytes);
	return 0;
}

int table_get(struct index *index, const struct row *row, codec_fn *fields, void *ret)
{
	char kept[RECENT_VALUE_BYTES];
	uint64_t key = table_recent_key(row), mark = recent_mark(index->recent);
	size_t bytes = key ? recent_get(index->recent, key, index_in_transaction(index), kept) : 0;
	if (bytes)
		return table_decode(index, kept, bytes, fields, ret);

	g_autofree char *value = NULL;
	TRY(table_fetch(index, row, &value, &bytes));
	if (key)
		recent_offer(index->recent, key, mark, value, bytes);
	return table_decode(index, value, bytes, fields, ret);
}

void table_put_bytes(struct index *index, const struct row *row, const void *value, size_t bytes)
{
	table_note_change(index, row, value, bytes);
	rocksdb_writebatch_wi_put(index->batch, row->data, row->bytes, value, bytes);
}

void table_put(struct index *index, const struct row *row, codec_fn *fields, const void *record)
{
	uint8_t value[RECORD_BYTES_MAX];
	table_put_bytes(index, row, value, table_encode(fields, record, value));
}

void table_delete(struct index *index, const struct row *row)
{
	table_note_change(index, row, "", 0);
	rocksdb_writebatch_wi_delete(index->batch, row->data, row->bytes);
}

struct scan scan_begin(struct index *index, const struct row *prefix, const struct row *after)
{
	struct scan scan = {.index = index, .prefix_bytes = prefix->bytes};
	table_stop_counting();

	/* Without a bound, the last step of a scan would wade through every deleted row that follows. */
	scan.bound = g_memdup2(prefix->data, prefix->bytes);
	size_t bound_bytes = prefix->bytes;
	while ((uint8_t)scan.bound[bound_bytes - 1] == UINT8_MAX)
		bound_bytes--;
	((uint8_t *)scan.bound)[bound_bytes - 1]++;
	scan.options = rocksdb_readoptions_create();
	rocksdb_readoptions_set_iterate_upper_bound(scan.options, scan.bound, bound_bytes);

	scan.iterator = rocksdb_create_iterator(index->db, scan.options);
	if (after) {
		struct row next;
		next.bytes = 0;
		row_text(row_text(&next, after->data, after->bytes), "", 1);
		rocksdb_iter_seek(scan.iterator, next.data, next.bytes);
	} else {
		rocksdb_iter_seek(scan.iterator, prefix->data, prefix->bytes);
	}
	return scan;
}

bool scan_next(struct scan *scan)
{
	if (scan->begun)
		rocksdb_iter_next(scan->iterator);
	scan->begun = true;
	if (!rocksdb_iter_valid(scan->iterator)) {
		g_autofree char *failure = NULL;
		rocksdb_iter_get_error(scan->iterator, &failure);
		scan->result = failure ? table_fail(scan->index, failure) : 0;
		return false;
	}
	size_t bytes;
	const char *key = rocksdb_iter_key(scan->iterator, &bytes);
	bytes -= scan->prefix_bytes;
	scan->rest = g_realloc(scan->rest, bytes + 1);
	memcpy(scan->rest, key + scan->prefix_bytes, bytes);
	scan->rest[bytes] = '\0';
	scan->value = rocksdb_iter_value(scan->iterator, &scan->value_bytes);
	return true;
}

bool scan_next_record(struct scan *scan, codec_fn *fields, void *ret)
{
	if (!scan_next(scan))
		return false;
	scan->result = table_decode(scan->index, scan->value, scan->value_bytes, fields, ret);
	return scan->result == 0;
}

void scan_end(struct scan *scan)
{
	rocksdb_iter_destroy(scan->iterator);
	rocksdb_readoptions_destroy(scan->options);
	g_free(scan->bound);
	g_free(scan->rest);
}

void table_read_ahead(struct index *index, enum table table, uint64_t first, uint64_t last)
{
	struct row prefix, row;
	uint64_t mark = recent_mark(index->recent);
	SCAN(scan, index, row_begin(&prefix, table), row_of_id(&row, table, first - 1));
	for (uint64_t id = 0; id < last && scan_next(&scan);) {
		id = row_read_number(scan.rest);
		recent_offer(index->recent, table_recent_key(row_of_id(&row, table, id)), mark, scan.value,
			     scan.value_bytes);
	}
}

int table_scan_ids(struct index *index, const struct row *prefix, index_id_fn *visit, void *arg)
{
	SCAN(scan, index, prefix, NULL);
	while (scan_next(&scan) && visit(arg, row_read_number(scan.rest)))
		;
	return scan.result;
}

void table_delete_prefix(struct index *index, const struct row *prefix)
{
	SCAN(scan, index, prefix, NULL);
	while (scan_next(&scan)) {
		size_t bytes;
		const char *key = rocksdb_iter_key(scan.iterator, &bytes);
		rocksdb_writebatch_wi_delete(index->batch, key, bytes);
	}
}
