#include "append.h"

#include "engine/core/health.h"
#include "engine/files/orphans.h"
#include "engine/state/content.h"
#include "index/contents.h"
#include "index/pending.h"
#include "store/checksum.h"

/* More than the part that an append may send again. */
#define RESENT_BYTES_MAX (2 * STORE_PREFIX_BYTES_MIN)
#define HOLE_BYTES_MAX (INT64_C(16) << 30)

/* Holes must cost nothing, and here they would be read. A file with new ones is being filled in, not appended
 * to. */
static bool append_is_dense(const struct store_source *source, uint64_t old_bytes)
{
	struct stat st;
	return fstat(source->fd, &st) == 0 && st.st_size - st.st_blocks * 512 < HOLE_BYTES_MAX &&
	       (old_bytes == source->size_bytes ||
		lseek(source->fd, (off_t)old_bytes, SEEK_HOLE) >= (off_t)source->size_bytes);
}

/* Sums the copy as far as the cold object goes. Returns 1 if they are the same. */
static int append_prove(struct append *append, int fd, struct error *err)
{
	struct engine *engine = append->file->engine;
	uint64_t size_bytes = append->cold.object.size_bytes;
	struct checksum sum = {0};
	if (health_is_failing(engine, TIER_COLD, NULL)) /* Or each probe would read it all. */
		TRY(health_check_cold(engine, err));
	AUTO_BUFFER struct buffer *buffer = budget_take(engine->budget, CHUNK_BYTES, BUDGET_DEMAND);
	for (uint64_t at = 0; at < size_bytes; at += CHUNK_BYTES) {
		size_t bytes = MIN(CHUNK_BYTES, size_bytes - at);
		struct checksum chunk = {0};
		if (engine->stopping || orphans_include(append->file))
			return -ECANCELED;
		if (transfer_read(fd, buffer->data, bytes, at) < 0)
			return 0; /* The upload will meet that too, and explain it. */
		checksum_add(&chunk, at, buffer->data, bytes);
		checksum_merge(&sum, &chunk);
		if (append->chunk_sums)
			append->chunk_sums[at / CHUNK_BYTES] = chunk;
	}
	return checksum_equal(&sum, &append->cold.sum);
}

static int append_note_rewritten(struct append *append, struct error *err)
{
	struct index *index = append->file->engine->index;
	struct content now;
	TRANSACTION(index);
	if (index_get_content(index, append->content->id, &now) == 0 &&
	    g_str_equal(now.cold_version, append->content->cold_version)) {
		content_note_rewritten(&now);
		index_put_content(index, &now);
	}
	return index_commit(index, err);
}

bool append_find_cold(struct engine *engine, const struct content *content, struct cold_record *ret)
{
	return content->cold_key[0] && !content->rewritten &&
	       index_get_cold_record(engine->index, content->cold_key, ret) == 0 && ret->id == content->id &&
	       ret->summed;
}

int append_begin(struct append *append, struct file *file, const struct content *content,
		 struct store_source *source, struct error *err)
{
	struct engine *engine = file->engine;
	struct cold_record *cold = &append->cold;
	append->file = file;
	append->content = content;
	bool known = append_find_cold(engine, content, cold);
	bool fits = known && cold->object.size_bytes <= content->size_bytes;
	bool dense = (fits || content->open) && append_is_dense(source, fits ? cold->object.size_bytes : 0);
	if (content->open && dense)
		source->chunk_sums = append->chunk_sums =
			g_new0(struct checksum, content_chunks(content->size_bytes));
	if (!known)
		return 0;

	int proved = fits && dense ? append_prove(append, source->fd, err) : 0;
	if (proved <= 0)
		return proved ?: append_note_rewritten(append, err);
	append->write_id = cold_record_write_id(engine, content->cold_key, cold->id, cold->generation);
	append->prefix =
		(struct store_prefix){content->cold_key, &cold->object, cold->sum, append->write_id.text};
	source->prefix = &append->prefix;
	return 0;
}

bool append_still_holds(const struct append *append)
{
	struct content now;
	return !append->file ||
	       (index_get_content(append->file->engine->index, append->content->id, &now) == 0 &&
		!now.rewritten);
}

uint64_t append_note_sent(struct append *append, const struct store_source *source,
			  struct cold_record *stored)
{
	const struct content *content = append->content;
	stored->summed = append->chunk_sums || (!content->open && content->summed);
	stored->sum = append->chunk_sums ? (struct checksum){0} : content->sum;
	for (uint64_t i = 0; append->chunk_sums && i < content_chunks(content->size_bytes); i++)
		checksum_merge(&stored->sum, &append->chunk_sums[i]);
	append->file->resent =
		append->cold.object.size_bytes - append->prefix.reused_bytes > RESENT_BYTES_MAX;
	return source->size_bytes - append->prefix.reused_bytes;
}

void append_end(struct append *const *append)
{
	g_clear_pointer(&(*append)->chunk_sums, g_free);
}
