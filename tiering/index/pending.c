#include "index/pending.h"

#include "base/key.h"
#include "table.h"

/* The NUL keeps a directory's own keys together, apart from those deeper down. */
static struct row *row_of_cold_record(struct row *row, const char *key)
{
	size_t parent_bytes = key_parent_bytes(key);
	row_text(row_text(row_begin(row, TABLE_COLD), key, parent_bytes), "", 1);
	return row_text(row, key + parent_bytes, strlen(key) - parent_bytes);
}

int index_get_cold_record(struct index *index, const char *key, struct cold_record *ret)
{
	struct row row;
	return table_get(index, row_of_cold_record(&row, key), record_cold, ret);
}

void index_put_cold_record(struct index *index, const char *key, const struct cold_record *seen)
{
	struct row row;
	index->batch_totals.changes++;
	index_note_key_bytes(index, strlen(key));
	table_put(index, row_of_cold_record(&row, key), record_cold, seen);
}

void index_delete_cold_record(struct index *index, const char *key)
{
	struct row row;
	table_delete(index, row_of_cold_record(&row, key));
}

int index_scan_cold_records(struct index *index, const char *directory_key, const char *after_key,
			    bool (*visit)(void *arg, const char *key), void *arg)
{
	struct row prefix, after;
	SCAN(scan, index, row_text(row_of_key(&prefix, TABLE_COLD, directory_key), "", 1),
	     after_key ? row_of_cold_record(&after, after_key) : NULL);
	while (scan_next(&scan)) {
		g_autofree char *key = g_strconcat(directory_key, scan.rest, NULL);
		if (!visit(arg, key))
			break;
	}
	return scan.result;
}

int index_get_queued(struct index *index, const char *key, struct queued *ret)
{
	struct row row;
	return table_get(index, row_of_key(&row, TABLE_QUEUED, key), record_queued, ret);
}

void index_put_queued(struct index *index, const char *key, const struct queued *queued)
{
	struct row row;
	struct queued old;
	index->batch_totals.queued += index_get_queued(index, key, &old) == -ENOENT;
	index_note_key_bytes(index, strlen(key));
	table_put(index, row_of_key(&row, TABLE_QUEUED, key), record_queued, queued);
}

void index_delete_queued(struct index *index, const char *key)
{
	struct row row;
	struct queued old;
	if (index_get_queued(index, key, &old) < 0)
		return;
	index->batch_totals.queued--;
	table_delete(index, row_of_key(&row, TABLE_QUEUED, key));
}

int index_scan_queued(struct index *index, const char *prefix, const char *after_key,
		      bool (*visit)(void *arg, const char *key, const struct queued *queued), void *arg)
{
	struct row first, after;
	struct queued queued;
	SCAN(scan, index, row_of_key(&first, TABLE_QUEUED, prefix),
	     after_key ? row_of_key(&after, TABLE_QUEUED, after_key) : NULL);
	while (scan_next_record(&scan, record_queued, &queued)) {
		g_autofree char *key = g_strconcat(prefix, scan.rest, NULL);
		if (!visit(arg, key, &queued))
			break;
	}
	return scan.result;
}

void index_put_stale(struct index *index, uint64_t ino, const char *name)
{
	struct row row;
	struct stale stale = {.ino = ino};
	g_strlcpy(stale.name, name, sizeof(stale.name));
	table_put(index, row_of_id(&row, TABLE_STALE, index_new_id(index)), record_stale, &stale);
}

void index_delete_stale(struct index *index, uint64_t id)
{
	struct row row;
	table_delete(index, row_of_id(&row, TABLE_STALE, id));
}

int index_scan_stale(struct index *index, uint64_t after_id,
		     bool (*visit)(void *arg, uint64_t id, const struct stale *stale), void *arg)
{
	struct row prefix, after;
	struct stale stale;
	SCAN(scan, index, row_begin(&prefix, TABLE_STALE), row_of_id(&after, TABLE_STALE, after_id));
	while (scan_next_record(&scan, record_stale, &stale) &&
	       visit(arg, row_read_number(scan.rest), &stale))
		;
	return scan.result;
}

void index_put_answered(struct index *index, uint64_t slot, const struct answered *answered)
{
	struct row row;
	table_put(index, row_of_id(&row, TABLE_ANSWERED, slot), record_answered, answered);
}

int index_scan_answered(struct index *index, void (*visit)(void *arg, const struct answered *answered),
			void *arg)
{
	struct row row;
	struct answered answered;
	SCAN(scan, index, row_begin(&row, TABLE_ANSWERED), NULL);
	while (scan_next_record(&scan, record_answered, &answered))
		visit(arg, &answered);
	return scan.result;
}
