#include "index/contents.h"

#include "table.h"

int index_get_content(struct index *index, uint64_t id, struct content *ret)
{
	struct row row;
	ret->id = id;
	return table_get(index, row_of_id(&row, TABLE_CONTENT, id), record_content, ret);
}

uint64_t index_resident_place(uint64_t id)
{
	/* An odd multiplier is one-to-one, and scatters neighbours: any run of rows is a fair sample. */
	return id * UINT64_C(0x9e3779b97f4a7c15);
}

static struct row *row_of_resident(struct row *row, unsigned drive, uint64_t id)
{
	return row_number(row_of_id(row, TABLE_RESIDENT, drive), index_resident_place(id));
}

/* `sign` is 1 or -1. */
static void totals_count_on(struct totals *totals, unsigned drive, uint64_t sign, struct copy_totals copy)
{
	struct copy_totals *sums[] = {&totals->drive[drive], &totals->tier[drive_number_tier(drive)]};
	for (size_t i = 0; i < G_N_ELEMENTS(sums); i++) {
		sums[i]->files += sign * copy.files;
		sums[i]->used_bytes += sign * copy.used_bytes;
		sums[i]->unflushed_bytes += sign * copy.unflushed_bytes;
		sums[i]->unflushed_disk_bytes += sign * copy.unflushed_disk_bytes;
	}
}

static void totals_count(struct totals *totals, const struct content *content, uint64_t sign)
{
	bool unflushed = !content_flushed(content);
	totals->files += sign;
	totals->bytes += sign * content->size_bytes;
	totals->unflushed_files += sign * unflushed;
	if (content->copy.form == COPY_NONE)
		return;
	for (unsigned drive = 0; drive < DRIVES_MAX; drive++) {
		uint64_t bytes = copy_drive_bytes(&content->copy, drive);
		if (copy_is_on(&content->copy, drive))
			totals_count_on(totals, drive, sign,
					(struct copy_totals){1, bytes, unflushed * content->size_bytes,
							     unflushed * bytes});
	}
	if (content->copy.form != COPY_FRAMES)
		return;
	totals->compressed_files += sign;
	totals->compressed_plain_bytes += sign * content->size_bytes;
	totals->compressed_disk_bytes += sign * content->copy.disk_bytes;
}

/* Keeps the totals and the derived tables in step. Either side may be NULL. */
static void index_track_content(struct index *index, const struct content *old, const struct content *new)
{
	struct row row;
	bool was_unflushed = old && !content_flushed(old);
	bool is_unflushed = new && !content_flushed(new);
	if (was_unflushed && !is_unflushed)
		table_delete(index, row_of_id(&row, TABLE_UNFLUSHED, old->id));
	if (is_unflushed && !was_unflushed)
		table_put_bytes(index, row_of_id(&row, TABLE_UNFLUSHED, new->id), "", 0);

	bool had_copy = old && old->copy.form != COPY_NONE;
	bool has_copy = new &&new->copy.form != COPY_NONE;
	bool same_copy = had_copy && has_copy && old->copy.serial == new->copy.serial;
	for (unsigned drive = 0; (had_copy || has_copy) && drive < DRIVES_MAX; drive++) {
		bool was_on = had_copy && copy_is_on(&old->copy, drive),
		     is_on = has_copy && copy_is_on(&new->copy, drive);
		if (was_on && !is_on)
			table_delete(index, row_of_resident(&row, drive, old->id));
		if (is_on && !(was_on && same_copy && old->copy.stamp == new->copy.stamp))
			table_put(index, row_of_resident(&row, drive, new->id), record_resident,
				  (uint64_t[]){new->id, new->copy.stamp});
	}
	if (had_copy && old->copy.form == COPY_PARTIAL && !(same_copy && new->copy.form == COPY_PARTIAL))
		table_delete_prefix(index, row_of_id(&row, TABLE_CHUNK, old->id));

	if (old)
		totals_count(&index->batch_totals, old, (uint64_t)-1);
	if (new)
		totals_count(&index->batch_totals, new, 1);
}

void index_add_content(struct index *index, const struct content *content)
{
	struct row row;
	index_track_content(index, NULL, content);
	table_put(index, row_of_id(&row, TABLE_CONTENT, content->id), record_content, content);
}

void index_put_content(struct index *index, const struct content *content)
{
	struct row row;
	struct content old;
	index_track_content(index, index_get_content(index, content->id, &old) == 0 ? &old : NULL, content);
	table_put(index, row_of_id(&row, TABLE_CONTENT, content->id), record_content, content);
}

void index_delete_content(struct index *index, const struct content *content)
{
	struct row row;
	index_track_content(index, content, NULL);
	index->batch_totals.deleted_id_max = MAX(index->batch_totals.deleted_id_max, content->id);
	table_delete(index, row_of_id(&row, TABLE_HEAT, content->id));
	table_delete(index, row_of_id(&row, TABLE_CONTENT, content->id));
}

int index_scan_unflushed(struct index *index, index_id_fn *visit, void *arg)
{
	struct row row;
	return table_scan_ids(index, row_begin(&row, TABLE_UNFLUSHED), visit, arg);
}

int index_scan_residents(struct index *index, unsigned drive, uint64_t from,
			 bool (*visit)(void *arg, uint64_t id, uint64_t stamp), void *arg)
{
	struct row prefix, after;
	uint64_t id_and_stamp[2];
	SCAN(scan, index, row_of_id(&prefix, TABLE_RESIDENT, drive),
	     row_number(row_of_id(&after, TABLE_RESIDENT, drive), from));
	while (scan_next_record(&scan, record_resident, id_and_stamp) &&
	       visit(arg, id_and_stamp[0], id_and_stamp[1]))
		;
	return scan.result;
}

int index_get_heat(struct index *index, uint64_t content, GBytes **ret)
{
	struct row row;
	return table_get_bytes(index, row_of_id(&row, TABLE_HEAT, content), ret);
}

void index_put_heat(struct index *index, uint64_t content, const void *record, size_t bytes)
{
	struct row row;
	table_put_bytes(index, row_of_id(&row, TABLE_HEAT, content), record, bytes);
}

void index_put_directory_heat(struct index *index, uint64_t ino, const void *record, size_t bytes)
{
	struct row row;
	table_put_bytes(index, row_of_id(&row, TABLE_DIRECTORY_HEAT, ino), record, bytes);
}

int index_scan_directory_heat(struct index *index,
			      void (*visit)(void *arg, uint64_t ino, const void *record, size_t bytes),
			      void *arg)
{
	struct row row;
	SCAN(scan, index, row_begin(&row, TABLE_DIRECTORY_HEAT), NULL);
	while (scan_next(&scan))
		visit(arg, row_read_number(scan.rest), scan.value, scan.value_bytes);
	return scan.result;
}
