/* table: the index's own view of RocksDB, for tiering/index alone.
 *
 * A row's key is a table letter, big-endian numbers and perhaps a name. Its value is a version byte and
 * then fields: varints and counted strings. Fields may be appended within a version, and read as zero from
 * a row that lacks them.
 */
#pragma once

#include "index/namespace.h"
#include "recent.h"

#include <rocksdb/c.h>
#include <stdatomic.h>

#define INDEX_FORMAT 2 /* 1 had one drive in each tier, and is read as it is. */
#define RECORD_VERSION 1

enum table {
	TABLE_FORMAT = 'F',
	TABLE_META = 'M',
	TABLE_IDS = 'G',
	TABLE_TOTALS = 'S',
	TABLE_INODE = 'I',          /* ino */
	TABLE_ORPHAN = 'N',         /* ino */
	TABLE_ENTRY = 'D',          /* parent, name */
	TABLE_ORDER = 'O',          /* parent, cookie */
	TABLE_LINK = 'L',           /* ino, parent, name */
	TABLE_XATTR = 'X',          /* ino, name */
	TABLE_UNLISTED = 'U',       /* key */
	TABLE_DIRECTORY = 'R',      /* ino */
	TABLE_CONTENT = 'C',        /* id */
	TABLE_UNFLUSHED = 'W',      /* id */
	TABLE_RESIDENT = 'T',       /* drive, shuffled id */
	TABLE_CHUNK = 'B',          /* id, chunk */
	TABLE_HEAT = 'h',           /* id */
	TABLE_DIRECTORY_HEAT = 'H', /* ino */
	TABLE_COLD = 'K',           /* parent's key, NUL, the rest of the key */
	TABLE_PIN = 'p',            /* ino */
	TABLE_SAVED = 's',          /* name */
	TABLE_QUEUED = 'Q',         /* key */
	TABLE_STALE = 'V',          /* id */
	TABLE_ANSWERED = 'Z',       /* slot */
};

struct directory_change {
	uint64_t ino, parent, files;
	bool gone;
};

struct index {
	char *path;
	rocksdb_t *db;
	rocksdb_cache_t *cache;
	struct recent *recent;
	rocksdb_options_t *options;
	rocksdb_readoptions_t *reading;
	rocksdb_writeoptions_t *writing, *writing_durably;

	struct lock transaction; /* Guards this group. */
	rocksdb_writebatch_wi_t *batch;
	bool batch_failed;
	struct totals batch_totals;
	GArray *batch_directories;
	uint64_t ids_reserved;
	index_directory_fn *watch;
	void *watch_arg;

	void (*full)(void *arg);
	void *full_arg;
	atomic_uint_fast64_t last_id;
	atomic_bool damaged;

	pthread_mutex_t totals_lock;
	struct totals totals;

	pthread_mutex_t sync_lock;
	atomic_uint_fast64_t synced_position;
};

struct row {
	size_t bytes;
	char data[KEY_BYTES + NAME_MAX + 32];
};

/* These return `row`, so that they nest. */
struct row *row_begin(struct row *row, enum table table);
struct row *row_number(struct row *row, uint64_t number);
struct row *row_text(struct row *row, const char *text, size_t bytes);
struct row *row_of_id(struct row *row, enum table table, uint64_t id);
struct row *row_of_name(struct row *row, enum table table, uint64_t id, const char *name);
struct row *row_of_key(struct row *row, enum table table, const char *key);
uint64_t row_read_number(const char *data);

/* One function per record both writes and reads it, so that the two cannot disagree. */
struct codec {
	bool writing, bad;
	uint8_t *at, *end;
};
typedef void codec_fn(struct codec *codec, void *record);

void codec_u32(struct codec *codec, uint32_t *value);
void codec_i64(struct codec *codec, int64_t *value);

codec_fn record_number, record_meta, record_totals, record_inode, record_entry, record_directory,
	record_content, record_chunk, record_resident, record_cold, record_queued, record_stale,
	record_answered;

/* RocksDB counts every comparison for each thread, unless that thread tells it not to. */
void table_stop_counting(void);
/* Logs, and spoils this thread's transaction. Returns -EIO. */
int table_fail(struct index *index, const char *cause);
/* Whether one of RocksDB's messages says that its files are corrupt or missing. */
bool table_means_damage(const char *failure);
void index_note_damage(struct index *index);

int table_decode(struct index *index, const char *value, size_t bytes, codec_fn *fields, void *ret);
int table_get_bytes(struct index *index, const struct row *row, GBytes **ret);
void table_put_bytes(struct index *index, const struct row *row, const void *value, size_t bytes);
void table_delete(struct index *index, const struct row *row);
int table_get(struct index *index, const struct row *row, codec_fn *fields, void *ret);
void table_put(struct index *index, const struct row *row, codec_fn *fields, const void *record);

/* A scan of the rows that begin with a prefix:
 *
 *	SCAN(scan, index, prefix, NULL);
 *	while (scan_next(&scan))
 *		...
 *	return scan.result;
 */
struct scan {
	struct index *index;
	rocksdb_readoptions_t *options;
	rocksdb_iterator_t *iterator;
	char *bound;
	size_t prefix_bytes;
	bool begun;
	int result;
	char *rest; /* The row's key after the prefix, with a terminator added. */
	const char *value;
	size_t value_bytes;
};

/* Starts just after the row `after`, or with NULL at the first. */
struct scan scan_begin(struct index *index, const struct row *prefix, const struct row *after);
bool scan_next(struct scan *scan);
bool scan_next_record(struct scan *scan, codec_fn *fields, void *ret);
void scan_end(struct scan *scan);
#define SCAN(name, index, prefix, after) AUTO(scan_end) struct scan name = scan_begin(index, prefix, after)

/* Reads the inode or content rows from `first` to `last` in one pass, for the lookups that follow. */
void table_read_ahead(struct index *index, enum table table, uint64_t first, uint64_t last);
/* For tables whose rows end in one id. */
int table_scan_ids(struct index *index, const struct row *prefix, index_id_fn *visit, void *arg);
void table_delete_prefix(struct index *index, const struct row *prefix);

/* Whether the calling thread holds the transaction. */
bool index_in_transaction(const struct index *index);
/* Encodes into `buffer`, which holds RECORD_BYTES_MAX. Returns the length. */
#define RECORD_BYTES_MAX (KEY_BYTES + 4096)
size_t table_encode(codec_fn *fields, const void *record, uint8_t *buffer);
