/* A manifest's two local files. */
#include "manifest/manifest.h"

#include "manifest/line.h"
#include "store/transfer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#define BUFFER_BYTES (256 << 10)

struct manifest_writer {
	char *stem;
	bool temporary;
	GString *lines, *table; /* Not written yet. */
	uint64_t written_bytes, written_entries;
	GString *partial;        /* A line that is still arriving. */
	GString *last;           /* The path before. */
	GString *directory;      /* The one that it was in. */
	GHashTable *directories; /* Those whose entries have not begun. */
};

static int manifest_open_part(const char *stem, const char *suffix, int flags, struct error *err)
{
	g_autofree char *path = g_strconcat(stem, (flags & O_TMPFILE) == O_TMPFILE ? "" : suffix, NULL);
	int fd = open(path, flags | O_CLOEXEC, 0600);
	return fd < 0 ? error_sys(err, -errno, "cannot open %s", path) : fd;
}

static int manifest_open_parts(const char *stem, int flags, struct manifest **ret, struct error *err)
{
	AUTO_CLOSE int lines_fd = manifest_open_part(stem, ".lines", flags, err);
	TRY(lines_fd);
	AUTO_CLOSE int table_fd = manifest_open_part(stem, ".table", flags, err);
	TRY(table_fd);
	*ret = g_new(struct manifest, 1);
	**ret = (struct manifest){.entries = (uint64_t)lseek(table_fd, 0, SEEK_END) / sizeof(uint64_t),
				  .lines_bytes = (uint64_t)lseek(lines_fd, 0, SEEK_END)};
	(*ret)->lines_fd = scope_take_fd(&lines_fd);
	(*ret)->table_fd = scope_take_fd(&table_fd);
	return 0;
}

int manifest_open(const char *stem, struct manifest **ret, struct error *err)
{
	return manifest_open_parts(stem, O_RDONLY, ret, err);
}

int manifest_create(const char *stem, bool temporary, struct manifest **ret, struct error *err)
{
	TRY(manifest_open_parts(stem, O_RDWR | (temporary ? O_TMPFILE : O_CREAT | O_TRUNC), ret, err));
	(*ret)->writer = g_new(struct manifest_writer, 1);
	*(*ret)->writer = (struct manifest_writer){
		.stem = g_strdup(stem),
		.temporary = temporary,
		.lines = g_string_new(NULL),
		.table = g_string_new(NULL),
		.partial = g_string_new(NULL),
		.last = g_string_new(NULL),
		.directory = g_string_new(NULL),
		.directories = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
	};
	return 0;
}

static void manifest_writer_free(struct manifest_writer *writer)
{
	GString *strings[] = {writer->lines, writer->table, writer->partial, writer->last, writer->directory};
	for (size_t i = 0; i < G_N_ELEMENTS(strings); i++)
		g_string_free(strings[i], TRUE);
	g_hash_table_unref(writer->directories);
	g_free(writer->stem);
	g_free(writer);
}

void manifest_free(struct manifest *manifest)
{
	if (!manifest)
		return;
	g_clear_pointer(&manifest->writer, manifest_writer_free);
	close(manifest->lines_fd);
	close(manifest->table_fd);
	g_free(manifest);
}

void manifest_remove(const char *stem)
{
	g_autofree char *lines = g_strconcat(stem, ".lines", NULL);
	g_autofree char *table = g_strconcat(stem, ".table", NULL);
	unlink(lines);
	unlink(table);
}

static int manifest_write_out(struct manifest *manifest, struct error *err)
{
	struct manifest_writer *writer = manifest->writer;
	int r = transfer_write(manifest->lines_fd, writer->lines->str, writer->lines->len,
			       writer->written_bytes);
	if (r == 0)
		r = transfer_write(manifest->table_fd, writer->table->str, writer->table->len,
				   writer->written_entries * sizeof(uint64_t));
	writer->written_bytes = manifest->lines_bytes;
	writer->written_entries = manifest->entries;
	g_string_truncate(writer->lines, 0);
	g_string_truncate(writer->table, 0);
	return r < 0 ? error_sys(err, r, "cannot write a manifest in %s", writer->stem) : 0;
}

/* Returns what is wrong with its place, or NULL. */
static const char *manifest_place(struct manifest *manifest, const struct manifest_entry *entry)
{
	struct manifest_writer *writer = manifest->writer;
	if (!manifest->entries)
		return entry->path[0] || !S_ISDIR(entry->attributes.mode) ? "is not the root" : NULL;
	if (!manifest_path_is_safe(entry->path))
		return "would leave the tree, or is no valid path";
	if (manifest_compare_paths(writer->last->str, entry->path) >= 0)
		return "is repeated or out of order";
	if (manifest->entries >= MANIFEST_ENTRIES_MAX || entry->size_bytes > INT64_MAX - manifest->bytes)
		return "is past the limit of " G_STRINGIFY(MANIFEST_ENTRIES_MAX) " entries or 8 EiB";

	const char *slash = strrchr(entry->path, '/');
	size_t bytes = slash ? (size_t)(slash - entry->path) : 0;
	if (bytes != writer->directory->len || memcmp(writer->directory->str, entry->path, bytes) != 0) {
		g_string_append_len(g_string_truncate(writer->directory, 0), entry->path, (gssize)bytes);
		if (!g_hash_table_remove(writer->directories, writer->directory->str))
			return "is not inside a directory of the tree";
	}
	if (S_ISDIR(entry->attributes.mode))
		g_hash_table_add(writer->directories, g_strdup(entry->path));
	g_string_assign(writer->last, entry->path);
	return NULL;
}

int manifest_add(struct manifest *manifest, const struct manifest_entry *entry, struct error *err)
{
	struct manifest_writer *writer = manifest->writer;
	const char *fault = manifest_place(manifest, entry);
	if (fault)
		return error_set(err, -EBADMSG, "'%s' %s", entry->path, fault);

	uint64_t offset = GUINT64_TO_LE(manifest->lines_bytes);
	g_string_append_len(writer->table, (const char *)&offset, sizeof(offset));
	manifest_format(entry, writer->lines);
	g_string_append_c(writer->lines, '\n');
	manifest->lines_bytes = writer->written_bytes + writer->lines->len;
	manifest->entries++;
	manifest->has_acls |= acl_any(&entry->attributes);
	manifest->files += S_ISREG(entry->attributes.mode);
	manifest->bytes += S_ISREG(entry->attributes.mode) ? entry->size_bytes : 0;
	return writer->lines->len < BUFFER_BYTES ? 0 : manifest_write_out(manifest, err);
}

int manifest_feed(struct manifest *manifest, const char *text, size_t bytes, struct error *err)
{
	GString *line = manifest->writer->partial;
	for (const char *end = text + bytes; text < end;) {
		const char *newline = memchr(text, '\n', (size_t)(end - text));
		g_string_append_len(line, text, (newline ? newline : end) - text);
		if (!newline && line->len < MANIFEST_LINE_BYTES)
			break;
		struct manifest_entry entry;
		if (!newline || strlen(line->str) != line->len || !manifest_parse(line->str, &entry))
			return error_set(err, -EBADMSG, "entry %" PRIu64 " is malformed",
					 manifest->entries + 1);
		TRY(manifest_add(manifest, &entry, err));
		g_string_truncate(line, 0);
		text = newline + 1;
	}
	return 0;
}

int manifest_finish(struct manifest *manifest, struct error *err)
{
	if (manifest->writer->partial->len || !manifest->entries)
		return error_set(err, -EBADMSG, "it ends in the middle of entry %" PRIu64,
				 manifest->entries + 1);
	TRY(manifest_write_out(manifest, err));
	if (!manifest->writer->temporary && (fsync(manifest->lines_fd) < 0 || fsync(manifest->table_fd) < 0))
		return error_sys(err, -errno, "cannot sync the manifest %s", manifest->writer->stem);
	g_clear_pointer(&manifest->writer, manifest_writer_free);
	return 0;
}

int manifest_get(const struct manifest *manifest, uint64_t number, struct manifest_entry *ret)
{
	uint64_t bounds[2] = {0, GUINT64_TO_LE(manifest->lines_bytes)};
	char line[MANIFEST_LINE_BYTES];
	if (number >= manifest->entries)
		return -ENOENT;
	size_t known = number + 1 < manifest->entries ? 2 : 1;
	if (transfer_read(manifest->table_fd, bounds, known * sizeof(uint64_t), number * sizeof(uint64_t)) <
	    0)
		return -EIO;
	uint64_t start = GUINT64_FROM_LE(bounds[0]), bytes = GUINT64_FROM_LE(bounds[1]) - start - 1;
	if (bytes >= sizeof(line) || transfer_read(manifest->lines_fd, line, bytes, start) < 0)
		return -EIO;
	line[bytes] = '\0';
	return manifest_parse(line, ret) ? 0 : -EIO;
}

int manifest_seek(const struct manifest *manifest, const char *path, uint64_t *ret_number)
{
	struct manifest_entry entry;
	uint64_t low = 0;
	for (uint64_t high = manifest->entries; low < high;) {
		uint64_t middle = low + (high - low) / 2;
		TRY(manifest_get(manifest, middle, &entry));
		if (manifest_compare_paths(entry.path, path) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	*ret_number = low;
	return 0;
}

int manifest_find(const struct manifest *manifest, const char *path, uint64_t *ret_number,
		  struct manifest_entry *ret)
{
	TRY(manifest_seek(manifest, path, ret_number));
	TRY(manifest_get(manifest, *ret_number, ret));
	return strcmp(ret->path, path) == 0 ? 0 : -ENOENT;
}

/* Reads the entries in order, many at a time. */
struct cursor {
	const struct manifest *manifest; /* May be NULL. */
	uint64_t number, read_bytes;
	char *buffer;
	size_t start, end; /* What of that is still to be parsed. */
};

static void cursor_clear(struct cursor (*cursors)[2])
{
	g_free((*cursors)[0].buffer);
	g_free((*cursors)[1].buffer);
}

/* Returns 1, or 0 at the end. */
static int cursor_next(struct cursor *cursor, struct manifest_entry *ret)
{
	const struct manifest *manifest = cursor->manifest;
	if (!manifest || cursor->number == manifest->entries)
		return 0;
	cursor->buffer = cursor->buffer ? cursor->buffer : g_malloc(BUFFER_BYTES);
	size_t left = cursor->end - cursor->start;
	if (left < MANIFEST_LINE_BYTES && cursor->read_bytes < manifest->lines_bytes) {
		size_t bytes = MIN(BUFFER_BYTES - left, manifest->lines_bytes - cursor->read_bytes);
		memmove(cursor->buffer, cursor->buffer + cursor->start, left);
		if (transfer_read(manifest->lines_fd, cursor->buffer + left, bytes, cursor->read_bytes) < 0)
			return -EIO;
		cursor->read_bytes += bytes;
		cursor->start = 0;
		cursor->end = left += bytes;
	}
	char *line = cursor->buffer + cursor->start, *newline = memchr(line, '\n', left);
	if (!newline)
		return -EIO;
	*newline = '\0';
	cursor->start += (size_t)(newline - line) + 1;
	cursor->number++;
	return manifest_parse(line, ret) ? 1 : -EIO;
}

int manifest_merge(const struct manifest *old, const struct manifest *now, manifest_pair_fn *visit, void *arg)
{
	AUTO(cursor_clear) struct cursor cursors[2] = {{old}, {now}};
	struct manifest_entry entries[2];
	int has[2] = {0};
	for (;;) {
		for (int side = 0; side < 2; side++)
			if (!has[side])
				TRY(has[side] = cursor_next(&cursors[side], &entries[side]));
		if (!has[0] && !has[1])
			return 0;
		int order = !has[0]   ? 1
			    : !has[1] ? -1
				      : manifest_compare_paths(entries[0].path, entries[1].path);
		TRY(visit(arg, order <= 0 ? &entries[0] : NULL, order >= 0 ? &entries[1] : NULL));
		has[0] &= order > 0;
		has[1] &= order < 0;
	}
}
