#include "index/namespace.h"

#include "table.h"

#include <sys/stat.h>

/* Inodes this close together are read in one pass, as those found in one listing are. */
#define DENSE_SPREAD 4
#define DENSE_ENTRIES_MIN 8

int index_get_inode(struct index *index, uint64_t ino, struct inode *ret)
{
	struct row row;
	ret->ino = ino;
	return table_get(index, row_of_id(&row, TABLE_INODE, ino), record_inode, ret);
}

int index_scan_inodes(struct index *index, uint64_t after_ino, index_id_fn *visit, void *arg)
{
	struct row prefix, after;
	SCAN(scan, index, row_begin(&prefix, TABLE_INODE), row_of_id(&after, TABLE_INODE, after_ino));
	while (scan_next(&scan) && visit(arg, row_read_number(scan.rest)))
		;
	return scan.result;
}

void index_read_ahead(struct index *index, const struct entry *entries, size_t count)
{
	uint64_t first = UINT64_MAX, last = 0;
	for (const struct entry *entry = entries; entry < entries + count; entry++) {
		first = MIN(first, entry->ino);
		last = MAX(last, entry->ino);
	}
	if (count < DENSE_ENTRIES_MIN || (last - first) / DENSE_SPREAD >= count)
		return;
	table_read_ahead(index, TABLE_INODE, first, last);
	table_read_ahead(index, TABLE_CONTENT, first, last); /* A file's first content has its number. */
}

static void index_note_directory(struct index *index, const struct inode *inode, bool gone)
{
	struct row row;
	struct directory_change change = {inode->ino, inode->parent, inode->files, gone};
	g_array_append_val(index->batch_directories, change);
	if (gone) {
		table_delete(index, row_of_id(&row, TABLE_DIRECTORY, inode->ino));
		table_delete(index, row_of_id(&row, TABLE_DIRECTORY_HEAT, inode->ino));
	} else {
		table_put(index, row_of_id(&row, TABLE_DIRECTORY, inode->ino), record_directory, &change);
	}
}

/* Keeps the tables that are derived from directories in step. `old` is NULL for a new one. */
static void index_track_directory(struct index *index, const struct inode *old, const struct inode *inode)
{
	struct row row;
	index->batch_totals.directories += (uint64_t)inode->names - (old ? old->names : 0);
	if (!old || old->names != inode->names || old->parent != inode->parent || old->files != inode->files)
		index_note_directory(index, inode, !inode->names);

	if (!old && inode->unlisted) {
		table_put(index, row_of_key(&row, TABLE_UNLISTED, inode->text), record_number, &inode->ino);
		index->batch_totals.unlisted++;
	} else if (old && old->unlisted && !inode->unlisted) {
		table_delete(index, row_of_key(&row, TABLE_UNLISTED, old->text));
		index->batch_totals.unlisted--;
	}
}

void index_add_inode(struct index *index, const struct inode *inode)
{
	struct row row;
	if (S_ISDIR(inode->attributes.mode))
		index_track_directory(index, NULL, inode);
	table_put(index, row_of_id(&row, TABLE_INODE, inode->ino), record_inode, inode);
}

void index_put_inode(struct index *index, const struct inode *inode)
{
	struct row row;
	struct inode old;
	index->batch_totals.changes++;
	if (S_ISDIR(inode->attributes.mode) && index_get_inode(index, inode->ino, &old) == 0)
		index_track_directory(index, &old, inode);
	if (!inode->names)
		table_put_bytes(index, row_of_id(&row, TABLE_ORPHAN, inode->ino), "", 0);
	table_put(index, row_of_id(&row, TABLE_INODE, inode->ino), record_inode, inode);
}

void index_delete_inode(struct index *index, const struct inode *inode)
{
	struct row row;
	if (inode->has_xattrs)
		table_delete_prefix(index, row_of_id(&row, TABLE_XATTR, inode->ino));
	index_delete_orphan(index, inode->ino);
	table_delete(index, row_of_id(&row, TABLE_INODE, inode->ino));
}

void index_delete_orphan(struct index *index, uint64_t ino)
{
	struct row row;
	table_delete(index, row_of_id(&row, TABLE_ORPHAN, ino));
}

int index_scan_orphans(struct index *index, index_id_fn *visit, void *arg)
{
	struct row row;
	return table_scan_ids(index, row_begin(&row, TABLE_ORPHAN), visit, arg);
}

int index_get_entry(struct index *index, uint64_t parent, const char *name, struct entry *ret)
{
	struct row row;
	if (strlen(name) > NAME_MAX)
		return -ENOENT;
	return table_get(index, row_of_name(&row, TABLE_ENTRY, parent, name), record_entry, ret);
}

int index_scan_names(struct index *index, uint64_t parent, const char *after,
		     bool (*visit)(void *arg, const struct entry *entry), void *arg)
{
	struct row prefix, row;
	struct entry entry;
	SCAN(scan, index, row_of_id(&prefix, TABLE_ENTRY, parent),
	     row_of_name(&row, TABLE_ENTRY, parent, after));
	while (scan_next_record(&scan, record_entry, &entry) && visit(arg, &entry))
		;
	return scan.result;
}

static bool index_take_entry(void *ret, const struct entry *entry)
{
	*(struct entry *)ret = *entry;
	return false;
}

int index_next_entry(struct index *index, uint64_t parent, const char *after, struct entry *ret)
{
	ret->ino = 0;
	TRY(index_scan_names(index, parent, after, index_take_entry, ret));
	return ret->ino ? 0 : -ENOENT;
}

void index_put_entry(struct index *index, uint64_t parent, const struct entry *entry)
{
	struct row row;
	table_put(index, row_of_name(&row, TABLE_ENTRY, parent, entry->name), record_entry, entry);
	table_put(index, row_number(row_of_id(&row, TABLE_ORDER, parent), entry->cookie), record_entry,
		  entry);
}

void index_delete_entry(struct index *index, uint64_t parent, const struct entry *entry)
{
	struct row row;
	table_delete(index, row_of_name(&row, TABLE_ENTRY, parent, entry->name));
	table_delete(index, row_number(row_of_id(&row, TABLE_ORDER, parent), entry->cookie));
}

int index_scan_entries(struct index *index, uint64_t parent, uint64_t after_cookie,
		       bool (*visit)(void *arg, const struct entry *entry), void *arg)
{
	struct row prefix, after;
	struct entry entry;
	SCAN(scan, index, row_of_id(&prefix, TABLE_ORDER, parent),
	     row_number(row_of_id(&after, TABLE_ORDER, parent), after_cookie));
	while (scan_next_record(&scan, record_entry, &entry) && visit(arg, &entry))
		;
	return scan.result;
}

static struct row *row_of_link(struct row *row, uint64_t ino, uint64_t parent, const char *name)
{
	return row_text(row_number(row_of_id(row, TABLE_LINK, ino), parent), name, strlen(name));
}

void index_put_link(struct index *index, uint64_t ino, uint64_t parent, const char *name)
{
	struct row row;
	table_put_bytes(index, row_of_link(&row, ino, parent, name), "", 0);
}

void index_delete_link(struct index *index, uint64_t ino, uint64_t parent, const char *name)
{
	struct row row;
	table_delete(index, row_of_link(&row, ino, parent, name));
}

int index_scan_links(struct index *index, uint64_t ino,
		     bool (*visit)(void *arg, uint64_t parent, const char *name), void *arg)
{
	struct row row;
	SCAN(scan, index, row_of_id(&row, TABLE_LINK, ino), NULL);
	while (scan_next(&scan) && visit(arg, row_read_number(scan.rest), scan.rest + sizeof(uint64_t)))
		;
	return scan.result;
}

int index_get_xattr(struct index *index, uint64_t ino, const char *name, GBytes **ret)
{
	struct row row;
	return table_get_bytes(index, row_of_name(&row, TABLE_XATTR, ino, name), ret);
}

void index_put_xattr(struct index *index, uint64_t ino, const char *name, const void *value, size_t bytes)
{
	struct row row;
	table_put_bytes(index, row_of_name(&row, TABLE_XATTR, ino, name), value, bytes);
}

void index_delete_xattr(struct index *index, uint64_t ino, const char *name)
{
	struct row row;
	table_delete(index, row_of_name(&row, TABLE_XATTR, ino, name));
}

int index_scan_xattrs(struct index *index, uint64_t ino, bool (*visit)(void *arg, const char *name),
		      void *arg)
{
	struct row row;
	SCAN(scan, index, row_of_id(&row, TABLE_XATTR, ino), NULL);
	while (scan_next(&scan) && visit(arg, scan.rest))
		;
	return scan.result;
}

int index_measure_xattrs(struct index *index, uint64_t ino, size_t *ret_name_bytes, size_t *ret_value_bytes)
{
	struct row row;
	*ret_name_bytes = *ret_value_bytes = 0;
	SCAN(scan, index, row_of_id(&row, TABLE_XATTR, ino), NULL);
	while (scan_next(&scan)) {
		*ret_name_bytes += strlen(scan.rest) + 1;
		*ret_value_bytes += scan.value_bytes;
	}
	return scan.result;
}

int index_get_unlisted(struct index *index, const char *key, uint64_t *ret_ino)
{
	struct row row;
	return table_get(index, row_of_key(&row, TABLE_UNLISTED, key), record_number, ret_ino);
}

int index_scan_unlisted(struct index *index, const char *after_key,
			bool (*visit)(void *arg, const char *key, uint64_t ino), void *arg)
{
	struct row prefix, after;
	uint64_t ino;
	SCAN(scan, index, row_begin(&prefix, TABLE_UNLISTED),
	     after_key ? row_of_key(&after, TABLE_UNLISTED, after_key) : NULL);
	while (scan_next_record(&scan, record_number, &ino) && visit(arg, scan.rest, ino))
		;
	return scan.result;
}

int index_watch_directories(struct index *index, index_directory_fn *watch, void *arg)
{
	TRANSACTION(index);
	index->watch = watch;
	index->watch_arg = arg;

	struct row row;
	struct directory_change directory;
	SCAN(scan, index, row_begin(&row, TABLE_DIRECTORY), NULL);
	while (scan_next_record(&scan, record_directory, &directory))
		watch(arg, row_read_number(scan.rest), directory.parent, directory.files, false);
	return scan.result;
}
