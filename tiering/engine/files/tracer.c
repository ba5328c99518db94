#include "tracer.h"

#include "engine/rpc.h"
#include "engine/state/live_policy.h"
#include "heat_table.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "policy/plan_entry.h"

#define RECORDERS_MAX 8
#define WAITING_MAX 262144
#define DRAIN_US 20000
#define RECORD_BYTES_MAX (KEY_BYTES + 64)
#define PAGE_INODES 512
/* A file up to this size is nearly always read whole, so its open says enough. */
#define PASSED_THROUGH_BYTES_MAX (16 * CHUNK_BYTES)

struct event {
	struct file_range range; /* For most kinds, only the inode. */
	enum trace_kind kind;
	enum tier tier;
	int64_t steady_us;
};

struct recorder {
	/* Under the tracers' lock. */
	GArray *waiting;
	uint64_t lost;

	struct engine *engine;
	void (*emit)(struct progress *progress, const void *data, size_t bytes);
	struct progress *progress;
	GByteArray *out;
	GHashTable *described; /* A bit for each inode, in pages. */
	int64_t steady_us;
};

struct tracers {
	struct lock lock;
	atomic_uint count;
	struct recorder *recorders[RECORDERS_MAX];
};

struct tracers *tracers_new(void)
{
	struct tracers *tracers = g_new0(struct tracers, 1);
	tracers->lock = LOCK_OF_RANK(RANK_LEAF);
	return tracers;
}

static void tracers_note(struct tracers *tracers, struct event event)
{
	if (!tracers->count)
		return;
	LOCKED(&tracers->lock);
	event.steady_us = clock_steady_ns() / 1000;
	for (unsigned i = 0; i < tracers->count; i++) {
		struct recorder *recorder = tracers->recorders[i];
		if (recorder->waiting->len < WAITING_MAX)
			g_array_append_val(recorder->waiting, event);
		else
			recorder->lost++;
	}
}

void tracer_note(struct engine *engine, enum trace_kind kind, uint64_t ino)
{
	tracers_note(engine->tracers, (struct event){{ino}, kind});
}

void tracer_note_open(struct engine *engine, uint64_t ino, uint64_t size_bytes, enum tier tier, bool served)
{
	tracers_note(engine->tracers,
		     (struct event){{ino},
				    served && size_bytes > CHUNK_BYTES ? TRACE_OPEN : (enum trace_kind)tier,
				    tier});
}

void tracer_note_read(struct file *file, uint64_t offset_bytes, uint64_t bytes, enum tier tier)
{
	if (file->size_bytes > CHUNK_BYTES && bytes)
		tracers_note(file->engine->tracers,
			     (struct event){{file->ino, offset_bytes, bytes}, TRACE_RANGE, tier});
}

bool tracer_wants_reads(struct engine *engine, uint64_t size_bytes)
{
	return engine->tracers->count && size_bytes > PASSED_THROUGH_BYTES_MAX;
}

static void recorder_flush(struct recorder *recorder)
{
	if (recorder->out->len)
		recorder->emit(recorder->progress, recorder->out->data, recorder->out->len);
	g_byte_array_set_size(recorder->out, 0);
}

static void recorder_put(struct recorder *recorder, struct trace_record record)
{
	if (recorder->out->len + RECORD_BYTES_MAX > RPC_TRACE_BYTES)
		recorder_flush(recorder);
	trace_append(recorder->out, &record);
}

static bool recorder_has_described(const struct recorder *recorder, uint64_t ino)
{
	const uint8_t *page = g_hash_table_lookup(recorder->described, GSIZE_TO_POINTER(ino / PAGE_INODES));
	return page && page[ino % PAGE_INODES / 8] >> (ino % 8) & 1;
}

/* The record's first number is the inode. */
static void recorder_describe(struct recorder *recorder, struct trace_record record)
{
	uint64_t ino = record.numbers[0];
	uint8_t *page = g_hash_table_lookup(recorder->described, GSIZE_TO_POINTER(ino / PAGE_INODES));
	if (!page) {
		page = g_malloc0(PAGE_INODES / 8);
		g_hash_table_insert(recorder->described, GSIZE_TO_POINTER(ino / PAGE_INODES), page);
	}
	page[ino % PAGE_INODES / 8] |= 1 << (ino % 8);
	recorder_put(recorder, record);
}

/* Describes the directory and those above it, from the top. Returns it, or the root if it is gone. */
static uint64_t recorder_describe_directory(struct recorder *recorder, uint64_t ino)
{
	if (recorder_has_described(recorder, ino))
		return ino;
	g_autoptr(GArray) path = g_array_new(FALSE, FALSE, sizeof(struct trace_record));
	g_autoptr(GStringChunk) names = g_string_chunk_new(NAME_MAX);
	struct inode inode;
	for (uint64_t at = ino; !recorder_has_described(recorder, at); at = inode.parent) {
		/* Renames during the walk could make it go round. */
		if (path->len > KEY_BYTES || index_get_inode(recorder->engine->index, at, &inode) < 0)
			return ROOT_INO;
		struct trace_record record = {
			TRACE_DIRECTORY,
			{at, inode.parent, inode.files, heat_table_tree_files(recorder->engine, at)},
			g_string_chunk_insert(names, inode.name)};
		g_array_append_val(path, record);
	}
	for (unsigned i = path->len; i-- > 0;)
		recorder_describe(recorder, g_array_index(path, struct trace_record, i));
	return ino;
}

static void recorder_describe_file(struct recorder *recorder, uint64_t ino)
{
	struct trace_record record = {TRACE_FILE, {ino, ROOT_INO}, ""};
	struct inode inode;
	struct content content;
	if (index_get_inode(recorder->engine->index, ino, &inode) == 0 &&
	    index_get_content(recorder->engine->index, inode.content, &content) == 0) {
		record.numbers[1] = recorder_describe_directory(recorder, inode.parent);
		record.numbers[2] = content.size_bytes;
		record.numbers[3] = (uint64_t)MAX(inode.attributes.mtime_ns / NS_PER_S, 0);
		record.text = inode.name;
	}
	recorder_describe(recorder, record);
}

static void recorder_describe_mount(struct recorder *recorder)
{
	struct engine *engine = recorder->engine;
	struct trace_record mount = {TRACE_MOUNT, {(uint64_t)clock_wall_ns() / 1000}};
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		mount.numbers[1 + tier] = engine->tier[tier].capacity_bytes;
		mount.numbers[3 + tier] = drives_disk_bytes(engine, tier);
	}
	recorder_put(recorder, mount);

	POLICY(policy, engine);
	g_auto(GStrv) assignments = config_export(policy->config);
	for (char **line = assignments; *line; line++)
		if (trace_keeps(*line) && strlen(*line) < KEY_BYTES)
			recorder_put(recorder, (struct trace_record){TRACE_RULE, .text = *line});

	struct inode root;
	uint64_t files = index_get_inode(engine->index, ROOT_INO, &root) < 0 ? 0 : root.files;
	recorder_describe(recorder,
			  (struct trace_record){TRACE_DIRECTORY,
						{ROOT_INO, 0, files, heat_table_tree_files(engine, ROOT_INO)},
						""});
}

static void recorder_put_event(struct recorder *recorder, const struct event *event)
{
	const struct file_range *range = &event->range;
	if (event->kind == TRACE_WRITE || event->kind == TRACE_FILE ||
	    !recorder_has_described(recorder, range->ino))
		recorder_describe_file(recorder, range->ino);
	if (event->kind == TRACE_FILE)
		return;
	recorder->progress->files++;
	recorder_put(recorder,
		     (struct trace_record){event->kind,
					   {range->ino, (uint64_t)(event->steady_us - recorder->steady_us),
					    event->tier, range->offset_bytes, range->bytes}});
	recorder->steady_us = event->steady_us;
}

static void recorder_drain(struct recorder *recorder)
{
	lock_take(&recorder->engine->tracers->lock);
	g_autoptr(GArray) events = recorder->waiting;
	uint64_t lost = recorder->lost;
	recorder->waiting = g_array_new(FALSE, FALSE, sizeof(struct event));
	recorder->lost = 0;
	lock_release(&recorder->engine->tracers->lock);

	for (unsigned i = 0; i < events->len; i++)
		recorder_put_event(recorder, &g_array_index(events, struct event, i));
	if (lost)
		recorder_put(recorder, (struct trace_record){TRACE_LOST, {lost}});
	recorder_flush(recorder);
}

static bool recorder_join(struct recorder *recorder)
{
	struct tracers *tracers = recorder->engine->tracers;
	LOCKED(&tracers->lock);
	if (tracers->count == RECORDERS_MAX)
		return false;
	recorder->waiting = g_array_new(FALSE, FALSE, sizeof(struct event));
	recorder->steady_us = clock_steady_ns() / 1000;
	tracers->recorders[tracers->count++] = recorder;
	return true;
}

static void recorder_leave(struct recorder *recorder)
{
	struct tracers *tracers = recorder->engine->tracers;
	LOCKED(&tracers->lock);
	unsigned last = --tracers->count;
	for (unsigned i = 0; i < last; i++)
		if (tracers->recorders[i] == recorder)
			tracers->recorders[i] = tracers->recorders[last];
	g_array_unref(recorder->waiting);
}

int tracer_run(struct engine *engine, void (*emit)(struct progress *progress, const void *data, size_t bytes),
	       struct progress *progress, struct error *err)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	g_autoptr(GHashTable) described = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct recorder recorder = {
		.engine = engine, .emit = emit, .progress = progress, .out = out, .described = described};
	if (!recorder_join(&recorder))
		return error_set(err, -EBUSY, "%d traces of this mount are running already; end one first",
				 RECORDERS_MAX);
	recorder_describe_mount(&recorder);
	for (; !engine->stopping && progress->report(progress); g_usleep(DRAIN_US))
		recorder_drain(&recorder);
	recorder_drain(&recorder);
	recorder_leave(&recorder);
	return engine->stopping ? -ECANCELED : 0;
}
