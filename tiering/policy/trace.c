#include "policy/trace.h"

#include "base/object.h"
#include "base/scope.h"

#include <string.h>

/* Limits that keep sums of sizes, and places in arrays, from overflowing. */
#define TOTAL_BYTES_MAX (UINT64_C(1) << 62)
#define ACCESSES_MAX (1 << 27)
#define DESCRIPTIONS_MAX (1 << 26)

static const struct {
	unsigned numbers;
	bool has_text;
} shapes[TRACE_KINDS] = {
	[TRACE_READ_HOT] = {2},   [TRACE_READ_WARM] = {2},
	[TRACE_READ_COLD] = {2},  [TRACE_HELD] = {2},
	[TRACE_WRITE] = {2},      [TRACE_MOUNT] = {5},
	[TRACE_RULE] = {0, true}, [TRACE_FILE] = {4, true},
	[TRACE_LOST] = {1},       [TRACE_DIRECTORY] = {4, true},
	[TRACE_OPEN] = {3},       [TRACE_RANGE] = {5},
};

struct parser {
	struct trace *trace;
	const uint8_t *at, *end;
	GHashTable *directories, *files; /* Inode -> place + 1. */
	unsigned mounts;
	double time_s;
	uint64_t total_bytes;
	char text[KEY_BYTES];
};

static void append_number(GByteArray *bytes, uint64_t number)
{
	for (; number >= 0x80; number >>= 7)
		g_byte_array_append(bytes, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
	g_byte_array_append(bytes, &(uint8_t){(uint8_t)number}, 1);
}

bool trace_keeps(const char *assignment)
{
	return g_pattern_match_simple("rule.*=*", assignment) ||
	       g_pattern_match_simple("limits.*_watermark=*", assignment);
}

void trace_append(GByteArray *bytes, const struct trace_record *record)
{
	append_number(bytes, record->kind);
	for (unsigned i = 0; i < shapes[record->kind].numbers; i++)
		append_number(bytes, record->numbers[i]);
	if (!shapes[record->kind].has_text)
		return;
	append_number(bytes, strlen(record->text));
	g_byte_array_append(bytes, (const uint8_t *)record->text, (unsigned)strlen(record->text));
}

/* Parsing gives -ENODATA at the end of the bytes, -EBADMSG for nonsense, and -EFBIG past a limit. */
static int parse_number(struct parser *parser, uint64_t *ret)
{
	*ret = 0;
	for (unsigned shift = 0; shift < 64; shift += 7) {
		if (parser->at == parser->end)
			return -ENODATA;
		*ret |= (uint64_t)(*parser->at & 0x7f) << shift;
		if (*parser->at++ < 0x80)
			return 0;
	}
	return -EBADMSG;
}

static int parse_record(struct parser *parser, struct trace_record *ret)
{
	uint64_t kind, bytes = 0;
	TRY(parse_number(parser, &kind));
	if (kind >= TRACE_KINDS)
		return -EBADMSG;
	*ret = (struct trace_record){.kind = (enum trace_kind)kind, .text = parser->text};
	for (unsigned i = 0; i < shapes[kind].numbers; i++)
		TRY(parse_number(parser, &ret->numbers[i]));
	if (shapes[kind].has_text)
		TRY(parse_number(parser, &bytes));
	if (bytes >= sizeof(parser->text))
		return -EBADMSG;
	if (bytes > (size_t)(parser->end - parser->at))
		return -ENODATA;
	memcpy(parser->text, parser->at, bytes);
	parser->text[bytes] = '\0';
	parser->at += bytes;
	return 0;
}

/* Returns the place, or -EBADMSG. */
static int place_of(GHashTable *places, uint64_t ino)
{
	int place = GPOINTER_TO_INT(g_hash_table_lookup(places, GSIZE_TO_POINTER(ino)));
	return place ? place - 1 : -EBADMSG;
}

static int place_add(GHashTable *places, uint64_t ino, GArray *array, const void *element)
{
	if (array->len == DESCRIPTIONS_MAX)
		return -EFBIG;
	g_array_append_vals(array, element, 1);
	g_hash_table_insert(places, GSIZE_TO_POINTER(ino), GUINT_TO_POINTER(array->len));
	return 0;
}

static int take_directory(struct parser *parser, const struct trace_record *record)
{
	GArray *directories = parser->trace->directories;
	if (place_of(parser->directories, record->numbers[0]) >= 0)
		return 0;
	struct trace_directory directory = {
		.files = MIN(record->numbers[2], UINT32_MAX),
		.tree_files = MIN(record->numbers[3], UINT32_MAX),
		.name = g_string_chunk_insert(parser->trace->names, record->text),
	};
	if (directories->len) {
		int parent = place_of(parser->directories, record->numbers[1]);
		TRY(parent);
		directory.parent = (uint32_t)parent;
		directory.key_bytes = g_array_index(directories, struct trace_directory, parent).key_bytes +
				      (uint32_t)strlen(record->text) + 1;
	}
	if (directory.key_bytes >= KEY_BYTES)
		return -EBADMSG;
	return place_add(parser->directories, record->numbers[0], directories, &directory);
}

static int take_file(struct parser *parser, const struct trace_record *record)
{
	GArray *files = parser->trace->files;
	int directory = place_of(parser->directories, record->numbers[1]);
	TRY(directory);
	if (place_of(parser->files, record->numbers[0]) < 0)
		TRY(place_add(parser->files, record->numbers[0], files, &(struct trace_file){.name = ""}));

	struct trace_file *file =
		&g_array_index(files, struct trace_file, place_of(parser->files, record->numbers[0]));
	uint64_t grown_bytes = record->numbers[2] - MIN(file->size_bytes, record->numbers[2]);
	if (grown_bytes > TOTAL_BYTES_MAX - parser->total_bytes)
		return -EFBIG;
	parser->total_bytes += grown_bytes;
	file->size_bytes += grown_bytes;
	if (record->text[0]) { /* It has none once it is removed. */
		file->directory = (uint32_t)directory;
		file->mtime_s = record->numbers[3];
		file->name = g_string_chunk_insert(parser->trace->names, record->text);
	}
	return 0;
}

static int take_access(struct parser *parser, const struct trace_record *record)
{
	int file = place_of(parser->files, record->numbers[0]);
	TRY(file);
	if (parser->trace->accesses->len == ACCESSES_MAX)
		return -EFBIG;
	parser->time_s += (double)record->numbers[1] / 1e6;
	bool ranged = record->kind == TRACE_OPEN || record->kind == TRACE_RANGE;
	uint64_t tier = ranged ? record->numbers[2] : MIN((uint64_t)record->kind, TIER_COLD);
	if (tier > TIER_COLD || record->numbers[3] > TOTAL_BYTES_MAX ||
	    record->numbers[4] > TRACE_RANGE_BYTES_MAX)
		return -EBADMSG;
	g_array_index(parser->trace->files, struct trace_file, file).ranged |= ranged;
	struct trace_access access = {(uint32_t)file,
				      record->kind,
				      parser->time_s,
				      (enum tier)tier,
				      (uint32_t)record->numbers[4],
				      record->numbers[3]};
	g_array_append_val(parser->trace->accesses, access);
	return 0;
}

static void take_mount(struct parser *parser, const struct trace_record *record)
{
	parser->time_s = MAX(parser->time_s, (double)record->numbers[0] / 1e6);
	for (int tier = 0; tier < LOCAL_TIERS && !parser->mounts; tier++) {
		parser->trace->capacity_bytes[tier] = MIN(record->numbers[1 + tier], TOTAL_BYTES_MAX);
		parser->trace->disk_bytes[tier] = MIN(record->numbers[3 + tier], TOTAL_BYTES_MAX);
	}
	parser->mounts++;
}

static int take_record(struct parser *parser, const struct trace_record *record)
{
	if (!parser->mounts && record->kind != TRACE_MOUNT)
		return -EBADMSG;
	switch (record->kind) {
	case TRACE_MOUNT:
		take_mount(parser, record);
		return 0;
	case TRACE_RULE:
		if (parser->mounts == 1)
			g_ptr_array_add(parser->trace->rules, g_strdup(record->text));
		return trace_keeps(record->text) ? 0 : -EBADMSG;
	case TRACE_DIRECTORY:
		return take_directory(parser, record);
	case TRACE_FILE:
		return take_file(parser, record);
	case TRACE_LOST:
		parser->trace->lost += record->numbers[0];
		return 0;
	default:
		return take_access(parser, record);
	}
}

static struct trace *trace_new(void)
{
	struct trace *trace = g_new0(struct trace, 1);
	trace->rules = g_ptr_array_new_with_free_func(g_free);
	trace->directories = g_array_new(false, false, sizeof(struct trace_directory));
	trace->files = g_array_new(false, false, sizeof(struct trace_file));
	trace->accesses = g_array_new(false, false, sizeof(struct trace_access));
	trace->names = g_string_chunk_new(1 << 16);
	return trace;
}

void trace_free(struct trace *trace)
{
	g_ptr_array_unref(trace->rules);
	g_array_unref(trace->directories);
	g_array_unref(trace->files);
	g_array_unref(trace->accesses);
	g_string_chunk_free(trace->names);
	g_free(trace);
}

int trace_parse(const uint8_t *data, size_t bytes, struct trace **ret, struct error *err)
{
	const size_t magic_bytes = strlen(TRACE_MAGIC);
	if (bytes <= magic_bytes || memcmp(data, TRACE_MAGIC, magic_bytes) != 0)
		return error_set(err, -EINVAL, "is not a trace; record one with 'tierfs trace'");
	if (data[magic_bytes] > TRACE_VERSION)
		return error_set(err, -EPROTO,
				 "has format %d, and this tierfs reads up to %d; upgrade tierfs",
				 data[magic_bytes], TRACE_VERSION);

	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(GHashTable) directories = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) files = g_hash_table_new(NULL, NULL);
	struct parser parser = {trace, data + magic_bytes + 1, data + bytes, directories, files};
	while (parser.at < parser.end && !trace->cut_short) {
		size_t offset_bytes = (size_t)(parser.at - data);
		struct trace_record record;
		int r = parse_record(&parser, &record);
		if (r == 0)
			r = take_record(&parser, &record);
		if (r == -EFBIG)
			return error_set(
				err, r,
				"has more than %d accesses, %d files or 4 EiB; use its first %zu bytes",
				ACCESSES_MAX, DESCRIPTIONS_MAX, offset_bytes);
		if (r == -EBADMSG)
			return error_set(err, r,
					 "is damaged at byte %zu; use what comes before, or record it again",
					 offset_bytes);
		trace->cut_short = r < 0;
	}
	*ret = g_steal_pointer(&trace);
	return 0;
}

char *trace_key(const struct trace *trace, uint32_t file)
{
	const struct trace_file *named = &g_array_index(trace->files, struct trace_file, file);
	const struct trace_directory *all = &g_array_index(trace->directories, struct trace_directory, 0);
	const struct trace_directory *directory = &all[named->directory];
	char *key = g_malloc(directory->key_bytes + strlen(named->name) + 1);
	g_stpcpy(key + directory->key_bytes, named->name);
	for (; directory != all; directory = &all[directory->parent])
		*g_stpcpy(key + all[directory->parent].key_bytes, directory->name) = '/';
	return key;
}
