#include "backup_file.h"

#include "base/clock.h"
#include "engine/core/health.h"

#include <fcntl.h>

/* Over twice the longest that is written: an extended attribute of 64 KiB. */
#define LINE_BYTES_MAX (256 << 10)

struct backup_reader {
	const struct backup_source *source;
	const char *name;
	int fd;
	struct object object;
	GString *line;
	uint64_t lines;
	bool ended;
	backup_line_fn *visit;
	void *arg;
	struct error *err;
};

char *backup_path_on(const struct drive *drive, const char *node)
{
	return g_strconcat(drive->path, "/backup-", node, ".jsonl.zst", NULL);
}

char *backup_local_path(struct engine *engine, const char *node)
{
	const struct drive *newest = drive_from(engine, TIER_HOT, LOCAL_TIERS);
	int64_t newest_ns = INT64_MIN;
	FOR_EACH_DRIVE_OF (drive, engine, TIER_HOT) {
		g_autofree char *path = backup_path_on(drive, node);
		struct stat file;
		if (health_is_stalled(drive) || stat(path, &file) < 0 ||
		    clock_from_timespec(file.st_mtim) <= newest_ns)
			continue;
		newest = drive;
		newest_ns = clock_from_timespec(file.st_mtim);
	}
	return backup_path_on(newest, node);
}

char *backup_key(const char *node)
{
	return g_strconcat(BACKUP_FOLDER, node, "/" BACKUP_NAME, NULL);
}

json_t *backup_text(const char *bytes)
{
	g_autofree char *text = g_uri_escape_string(bytes, "/", FALSE);
	return json_string(text);
}

char *backup_bytes(const json_t *line, const char *field)
{
	return g_uri_unescape_string(json_string_value(json_object_get(line, field)), NULL);
}

void backup_write(struct backup_writer *writer, json_t *line)
{
	g_autofree char *text = json_dumps(line, JSON_COMPACT);
	json_decref(line);
	compressor_put(writer->compressor, text, text ? strlen(text) : 0);
	compressor_put(writer->compressor, "\n", 1);
	writer->lines++;
}

int backup_writer_end(struct backup_writer *writer)
{
	backup_write(writer, json_pack("{sI}", "end", (json_int_t)writer->lines));
	int64_t bytes = compressor_end(writer->compressor);
	return (int)MIN(bytes, 0);
}

static int backup_damaged(struct backup_reader *reader, const char *cause)
{
	return error_set(reader->err, -EBADMSG, "the backup %s is damaged at line %" PRIu64 ": %s",
			 reader->name, reader->lines + 1, cause);
}

static int backup_take_line(struct backup_reader *reader, const json_t *line)
{
	json_int_t format = json_integer_value(json_object_get(line, "format"));
	if (!json_is_object(line) || reader->ended || (!reader->lines && format < 1))
		return backup_damaged(reader, "that is no line of a backup");
	if (format > BACKUP_FORMAT)
		return error_set(
			reader->err, -EPROTO,
			"the backup %s has format %lld, and this tierfs reads up to %d; upgrade tierfs",
			reader->name, format, BACKUP_FORMAT);
	reader->ended = json_object_get(line, "end");
	if (reader->ended && (uint64_t)json_integer_value(json_object_get(line, "end")) != reader->lines)
		return backup_damaged(reader, "lines are missing");
	reader->lines++;
	return reader->ended ? 0 : reader->visit(reader->arg, line);
}

static int backup_take_text(void *arg, const char *text, size_t bytes, struct error *err)
{
	struct backup_reader *reader = arg;
	for (const char *end = text + bytes; text < end;) {
		const char *newline = memchr(text, '\n', (size_t)(end - text));
		g_string_append_len(reader->line, text, (newline ? newline : end) - text);
		if (reader->line->len > LINE_BYTES_MAX)
			return backup_damaged(reader, "it is too long");
		if (!newline)
			break;
		json_t *line = json_loadb(reader->line->str, reader->line->len, 0, NULL);
		int r = backup_take_line(reader, line);
		json_decref(line);
		if (r)
			return r;
		g_string_truncate(reader->line, 0);
		text = newline + 1;
	}
	return 0;
}

static int backup_fetch(void *arg, uint64_t offset_bytes, void *buffer, size_t bytes, struct error *err)
{
	struct backup_reader *reader = arg;
	struct engine *engine = reader->source->engine;
	int r;
	if (reader->source->local) {
		r = transfer_read(reader->fd, buffer, bytes, offset_bytes);
		return r < 0 ? backup_damaged(reader, g_strerror(-r)) : 0;
	}
	struct cold_wait wait = {clock_steady_ns()};
	do
		r = engine->store->ops->read(engine->store, reader->name, reader->object.version,
					     offset_bytes, buffer, bytes, NULL, reader->err);
	while (health_retry_cold(engine, &r, &wait, reader->err));
	return r;
}

static int backup_decompress(struct backup_reader *reader)
{
	struct compressed_source compressed = {reader->object.size_bytes, backup_fetch, reader,
					       backup_take_text, reader};
	struct error cause;
	int r = decompress_run(&compressed, &cause);
	if (r == -EILSEQ)
		return backup_damaged(reader, cause.text);
	return r || reader->ended ? MIN(r, 0) : backup_damaged(reader, "it ends early");
}

int backup_read(const struct backup_source *source, backup_line_fn *visit, void *arg, struct error *err)
{
	struct engine *engine = source->engine;
	g_autofree char *name =
		source->local ? backup_local_path(engine, source->node) : backup_key(source->node);
	g_autoptr(GString) line = g_string_new(NULL);
	AUTO_CLOSE int fd = source->local ? open(name, O_RDONLY | O_CLOEXEC) : -1;
	struct backup_reader reader = {source,         name,       fd,        .line = line,
				       .visit = visit, .arg = arg, .err = err};
	struct stat file;
	if (!source->local)
		TRY(engine->store->ops->stat(engine->store, name, &reader.object, NULL, err));
	else if (fd < 0 || fstat(fd, &file) < 0)
		return error_sys(err, -errno, "cannot open the backup %s", name);
	else
		reader.object.size_bytes = (uint64_t)file.st_size;
	return backup_decompress(&reader);
}
