#include "chunk_map.h"

#include "file_table.h"
#include "heat_table.h"
#include "index/chunks.h"
#include "index/contents.h"
#include "stream_state.h"

#define BLOCK_CHUNKS 4096
#define CLAIMED 0x80
#define PROMOTED 0x40
#define DRIVE_MASK 0x3f
G_STATIC_ASSERT(DRIVES_MAX <= DRIVE_MASK);
/* Maps that nobody uses may have an eighth of the memory. */
#define IDLE_SHARE 8
#define SAMPLED_LOOKS_MAX 64

struct chunk_block {
	uint16_t chunks_on[DRIVES_MAX];
	uint8_t places[BLOCK_CHUNKS]; /* The drive's number plus one, or 0; and the flags. */
};

static struct streams *streams_of(const struct chunk_map *map)
{
	return map->file->engine->streams;
}

struct lock *chunk_map_lock(const struct chunk_map *map)
{
	return &streams_of(map)->lock;
}

static uint64_t chunk_map_blocks(const struct chunk_map *map)
{
	return map->chunks / BLOCK_CHUNKS + 1;
}

static uint8_t chunk_map_place(const struct chunk_map *map, uint64_t chunk)
{
	const struct chunk_block *block = map->blocks[chunk / BLOCK_CHUNKS];
	return block ? block->places[chunk % BLOCK_CHUNKS] : 0;
}

static struct chunk_block *chunk_map_block(struct chunk_map *map, uint64_t chunk)
{
	struct chunk_block **block = &map->blocks[chunk / BLOCK_CHUNKS];
	if (!*block) {
		*block = g_new0(struct chunk_block, 1);
		map->memory_bytes += sizeof(**block);
	}
	return *block;
}

struct drive *chunk_map_drive(const struct chunk_map *map, uint64_t chunk)
{
	unsigned place = chunk_map_place(map, chunk) & DRIVE_MASK;
	return place ? &map->file->engine->drives[place - 1] : NULL;
}

/* `sign` is 1 or -1. */
static void chunk_map_count(struct chunk_map *map, uint64_t chunk, const struct drive *drive, uint64_t sign)
{
	struct part *part = &map->parts[drive->number];
	uint64_t bytes = content_chunk_bytes(map->size_bytes, chunk, 1);
	chunk_map_block(map, chunk)->chunks_on[drive->number] += (uint16_t)sign;
	map->held_chunks += sign;
	part->chunks += sign;
	part->disk_bytes += sign * local_disk_bytes(bytes);
	part->end_bytes = part->chunks ? MAX(part->end_bytes, chunk * CHUNK_BYTES + bytes) : 0;
}

void chunk_map_set_drive(struct chunk_map *map, uint64_t chunk, const struct drive *drive)
{
	const struct drive *old = chunk_map_drive(map, chunk);
	uint8_t *place = &chunk_map_block(map, chunk)->places[chunk % BLOCK_CHUNKS];
	*place = (uint8_t)((*place & CLAIMED) | (drive ? drive->number + 1 : 0));
	if (old) {
		chunk_map_count(map, chunk, old, (uint64_t)-1);
		map->removals++;
	}
	if (drive)
		chunk_map_count(map, chunk, drive, 1);
	if (drive && map->heat)
		chunk_heat_keep(map->heat, chunk);
}

void chunk_map_mark_promoted(struct chunk_map *map, uint64_t chunk)
{
	chunk_map_block(map, chunk)->places[chunk % BLOCK_CHUNKS] |= PROMOTED;
}

bool chunk_map_take_promoted(struct chunk_map *map, uint64_t chunk)
{
	bool promoted = chunk_map_place(map, chunk) & PROMOTED;
	chunk_map_block(map, chunk)->places[chunk % BLOCK_CHUNKS] &= (uint8_t)~PROMOTED;
	return promoted;
}

struct drive *chunk_map_main_drive(const struct chunk_map *map)
{
	unsigned most = 0;
	for (unsigned number = 1; number < DRIVES_MAX; number++)
		most = map->parts[number].chunks > map->parts[most].chunks ? number : most;
	return map->held_chunks ? &map->file->engine->drives[most] : NULL;
}

void chunk_map_clear(struct chunk_map *map)
{
	for (uint64_t n = 0; n < chunk_map_blocks(map); n++) {
		struct chunk_block *block = map->blocks[n];
		if (!block)
			continue;
		memset(block->chunks_on, 0, sizeof(block->chunks_on));
		for (unsigned i = 0; i < BLOCK_CHUNKS; i++)
			block->places[i] &= CLAIMED;
	}
	memset(map->parts, 0, sizeof(map->parts));
	map->serial = map->held_chunks = 0;
	map->removals++;
}

bool chunk_map_is_claimed(const struct chunk_map *map, uint64_t chunk)
{
	return chunk_map_place(map, chunk) & CLAIMED;
}

bool chunk_map_claim(struct chunk_map *map, uint64_t chunk)
{
	bool unclaimed = !chunk_map_is_claimed(map, chunk);
	chunk_map_block(map, chunk)->places[chunk % BLOCK_CHUNKS] |= CLAIMED;
	return unclaimed;
}

void chunk_map_unclaim(struct chunk_map *map, uint64_t chunk)
{
	chunk_map_block(map, chunk)->places[chunk % BLOCK_CHUNKS] &= (uint8_t)~CLAIMED;
}

static unsigned block_chunks_on(const struct chunk_block *block, const struct drive *drive)
{
	return block ? block->chunks_on[drive->number] : 0;
}

uint64_t chunk_map_count_on(const struct chunk_map *map, const struct drive *drive, uint64_t end)
{
	uint64_t count = 0, chunk = 0;
	for (end = MIN(end, map->chunks); chunk + BLOCK_CHUNKS <= end; chunk += BLOCK_CHUNKS)
		count += block_chunks_on(map->blocks[chunk / BLOCK_CHUNKS], drive);
	for (; chunk < end; chunk++)
		count += chunk_map_drive(map, chunk) == drive;
	return count;
}

uint64_t chunk_map_nth_on(const struct chunk_map *map, const struct drive *drive, uint64_t rank)
{
	g_assert(rank < map->parts[drive->number].chunks);
	uint64_t n = 0;
	for (; rank >= block_chunks_on(map->blocks[n], drive); n++)
		rank -= block_chunks_on(map->blocks[n], drive);
	const uint8_t *places = map->blocks[n]->places;
	for (unsigned i = 0;; i++)
		if ((places[i] & DRIVE_MASK) == (int)drive->number + 1 && !rank--)
			return n * BLOCK_CHUNKS + i;
}

double chunk_map_read(struct chunk_map *map, uint64_t chunk)
{
	struct engine *engine = map->file->engine;
	if (!map->heat) {
		uint64_t flash_bytes =
			engine->tier[TIER_HOT].capacity_bytes + engine->tier[TIER_WARM].capacity_bytes;
		map->heat = chunk_heat_new(map->chunks, flash_bytes / CHUNK_BYTES);
		map->memory_bytes += chunk_heat_memory_bytes(map->heat);
	}
	map->sampled = true;
	struct heat_time now = heat_table_tick(map->file);
	struct chunk_read read = {chunk, now.tick, chunk_map_drive(map, chunk), map->held_chunks};
	return chunk_heat_read(map->heat, &read) * now.tick_s;
}

double chunk_map_next_read_s(const struct chunk_map *map, uint64_t chunk)
{
	struct heat_time now = heat_table_time(map->file->engine);
	return chunk_heat_next_read_ticks(map->heat, chunk, now.tick) * now.tick_s;
}

double chunk_map_mean_next_read_s(const struct chunk_map *map)
{
	struct heat_time now = heat_table_time(map->file->engine);
	return chunk_heat_mean_ticks(map->heat, now.tick) * now.tick_s;
}

bool chunk_map_is_silent(const struct chunk_map *map)
{
	return chunk_heat_is_silent(map->heat, heat_table_time(map->file->engine).tick);
}

static void chunk_map_free(void *arg)
{
	struct chunk_map *map = arg;
	for (uint64_t n = 0; n < chunk_map_blocks(map); n++)
		g_free(map->blocks[n]);
	g_free((void *)map->blocks);
	chunk_heat_free(map->heat);
	file_unref(map->file);
	g_free(map);
}

static void chunk_map_use(struct chunk_map *map)
{
	if (!map->users++)
		streams_of(map)->idle_map_bytes -= map->memory_bytes;
}

static void chunk_map_detach(struct chunk_map *map)
{
	if (map->detached)
		return;
	map->detached = true;
	map->file->chunk_map = NULL;
	g_queue_unlink(&streams_of(map)->maps, &map->link);
}

/* Returns the maps that are now to be freed. */
static GSList *chunk_map_leave(struct chunk_map *map, uint64_t idle_bytes_max)
{
	struct streams *streams = streams_of(map);
	LOCKED(&streams->lock);
	if (--map->users)
		return NULL;
	if (map->detached || !(map->heat || map->held_chunks)) {
		chunk_map_detach(map);
		return g_slist_prepend(NULL, map);
	}
	streams->idle_map_bytes += map->memory_bytes;
	g_queue_unlink(&streams->maps, &map->link);
	g_queue_push_tail_link(&streams->maps, &map->link);

	GSList *unused =
		NULL; /* The latest stays however large it is, or each use would read it from the index. */
	for (GList *link = streams->maps.head, *next;
	     link != &map->link && streams->idle_map_bytes > idle_bytes_max; link = next) {
		struct chunk_map *oldest = link->data;
		next = link->next;
		if (oldest->users)
			continue;
		chunk_map_use(oldest);
		chunk_map_detach(oldest);
		unused = g_slist_prepend(unused, oldest);
	}
	return unused;
}

void chunk_map_put(struct chunk_map *map)
{
	if (map)
		g_slist_free_full(
			chunk_map_leave(map, budget_limit_bytes(map->file->engine->budget) / IDLE_SHARE),
			chunk_map_free);
}

void chunk_maps_free(struct engine *engine)
{
	for (GList *link; (link = g_queue_pop_head_link(&engine->streams->maps));) {
		((struct chunk_map *)link->data)->file->chunk_map = NULL;
		chunk_map_free(link->data);
	}
}

static struct chunk_map *chunk_map_find(struct file *file)
{
	if (!file->chunk_map)
		return NULL;
	LOCKED(&file->engine->streams->lock);
	if (file->chunk_map)
		chunk_map_use(file->chunk_map);
	return file->chunk_map;
}

void chunk_map_note_content(struct file *file, const struct content *content)
{
	AUTO_CHUNK_MAP struct chunk_map *map = chunk_map_find(file);
	if (!map)
		return;
	AUTO_STREAM struct stream *stream = stream_find(file);
	LOCKED(&file->engine->streams->lock);
	/* A file that has only grown keeps its generation. */
	if (!content || content->generation != map->generation || content->size_bytes != map->size_bytes ||
	    copy_is_whole(&content->copy)) {
		chunk_map_detach(map);
		if (stream)
			stream_detach(stream);
	} else if (map->held_chunks && content->copy.form == COPY_NONE) {
		chunk_map_clear(map);
	}
}

static bool chunk_map_load(void *arg, uint64_t chunk, const struct chunk_record *record)
{
	struct chunk_map *map = arg;
	chunk_map_set_drive(map, chunk, &map->file->engine->drives[record->drive]);
	return true;
}

int chunk_map_get(struct file *file, const struct content *content, struct chunk_map **ret, struct error *err)
{
	struct engine *engine = file->engine;
	chunk_map_note_content(file, content);
	if ((*ret = chunk_map_find(file)))
		return 0;
	struct chunk_map *map = g_new(struct chunk_map, 1);
	*map = (struct chunk_map){file_ref(file),      content->size_bytes,
				  content->generation, MAX(content_chunks(content->size_bytes), 1),
				  .users = 1,          .link.data = map};
	map->blocks = g_new0(struct chunk_block *, chunk_map_blocks(map));
	map->memory_bytes = sizeof(*map) + sizeof(*file) + chunk_map_blocks(map) * sizeof(void *);
	if (content->copy.form == COPY_PARTIAL) {
		map->serial = content->copy.serial;
		if (index_scan_chunks(engine->index, content, chunk_map_load, map) < 0) {
			chunk_map_free(map);
			return error_sys(err, -EIO, "cannot read the index");
		}
	}
	LOCKED(&engine->streams->lock);
	g_queue_push_tail_link(&engine->streams->maps, &map->link);
	file->chunk_map = *ret = map;
	return 0;
}

int chunk_map_of_partial(struct file *file, struct chunk_map **ret, struct error *err)
{
	/* While an open waits for a disk under the file's lock, a look at its chunks should not. */
	if ((*ret = chunk_map_find(file)))
		return 0;
	struct content content;
	LOCKED(&file->lock);
	int r = index_get_content(file->engine->index, file->content, &content);
	if (r == -EIO)
		return error_sys(err, r, "cannot read the index");
	return r == 0 && content.copy.form == COPY_PARTIAL ? chunk_map_get(file, &content, ret, err) : 0;
}

uint64_t chunk_map_any_sampled(struct engine *engine)
{
	uint64_t content = 0;
	unsigned looks = 0, found = 0;
	LOCKED(&engine->streams->lock);
	for (GList *link = engine->streams->maps.tail; link && looks++ < SAMPLED_LOOKS_MAX;
	     link = link->prev) {
		const struct chunk_map *map = link->data;
		if (map->sampled && map->held_chunks && g_random_int() % ++found == 0)
			content = map->file->content;
	}
	return content;
}
