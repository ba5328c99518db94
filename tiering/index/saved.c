#include "index/saved.h"

#include "table.h"

#include <string.h>

static void record_pinned(struct codec *codec, void *record)
{
	struct pinned *pinned = record;
	codec_u32(codec, &pinned->tier);
	codec_i64(codec, &pinned->until_ns);
	codec->bad |= pinned->tier >= LOCAL_TIERS;
}

int index_get_pin(struct index *index, uint64_t ino, struct pinned *ret)
{
	struct row row;
	return table_get(index, row_of_id(&row, TABLE_PIN, ino), record_pinned, ret);
}

void index_set_pin(struct index *index, uint64_t ino, const struct pinned *pinned)
{
	struct row row;
	index->batch_totals.changes++;
	if (pinned)
		table_put(index, row_of_id(&row, TABLE_PIN, ino), record_pinned, pinned);
	else
		table_delete(index, row_of_id(&row, TABLE_PIN, ino));
}

int index_scan_pins(struct index *index, bool (*visit)(void *arg, uint64_t ino, const struct pinned *pinned),
		    void *arg)
{
	struct row prefix;
	struct pinned pinned;
	SCAN(scan, index, row_begin(&prefix, TABLE_PIN), NULL);
	while (scan_next_record(&scan, record_pinned, &pinned) &&
	       visit(arg, row_read_number(scan.rest), &pinned))
		;
	return scan.result;
}

/* A list may be longer than any record, so it is the version and then each text with its terminator. */
int index_get_saved(struct index *index, const char *name, char ***ret)
{
	struct row row;
	g_autoptr(GBytes) value = NULL;
	int r = table_get_bytes(index, row_of_key(&row, TABLE_SAVED, name), &value);
	if (r < 0 && r != -ENOENT)
		return r;
	size_t bytes = 0;
	const char *data = value ? g_bytes_get_data(value, &bytes) : NULL;
	if (value && (!bytes || data[0] != RECORD_VERSION || (bytes > 1 && data[bytes - 1])))
		return table_fail(index, "a saved setting is damaged, or from a newer tierfs");
	g_autoptr(GStrvBuilder) texts = g_strv_builder_new();
	for (size_t at = 1; at < bytes; at += strlen(data + at) + 1)
		g_strv_builder_add(texts, data + at);
	*ret = g_strv_builder_end(texts);
	return 0;
}

void index_put_saved(struct index *index, const char *name, char *const *texts)
{
	struct row row;
	g_autoptr(GString) value = g_string_append_c(g_string_new(NULL), RECORD_VERSION);
	for (; texts && *texts; texts++)
		g_string_append_len(value, *texts, (gssize)strlen(*texts) + 1);
	table_put_bytes(index, row_of_key(&row, TABLE_SAVED, name), value->str, value->len);
}
