#include "restamp.h"

#include "engine/core/health.h"
#include "engine/files/copy.h"
#include "engine/files/file_table.h"
#include "engine/state/content.h"
#include "engine/state/names.h"
#include "engine/state/stale.h"
#include "index/chunks.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "store/checksum.h"

#include <fcntl.h>

struct summing {
	struct engine *engine;
	const char *key;
	const struct object *object;
	struct checksum sum;
	int result;
	struct error *err;
};

enum verdict {
	VERDICT_CHANGED,
	VERDICT_SAME,
	VERDICT_UNREAD, /* It may have changed, but nothing here has its earlier bytes. */
};

static bool restamp_sum_chunk(void *arg, uint64_t chunk)
{
	struct summing *summing = arg;
	struct engine *engine = summing->engine;
	uint64_t at = chunk * CHUNK_BYTES;
	size_t bytes = MIN(CHUNK_BYTES, summing->object->size_bytes - at);
	g_autofree char *data = g_malloc(bytes);
	summing->result = engine->store->ops->read(engine->store, summing->key, summing->object->version, at,
						   data, bytes, NULL, summing->err);
	if (health_note_cold(engine, summing->result, summing->err) < 0)
		return false;
	engine->tier[TIER_COLD].read_bytes += bytes;
	checksum_add(&summing->sum, at, data, bytes);
	return true;
}

static int restamp_sum_is(const struct summing *summing, const struct checksum *sum)
{
	if (summing->result < 0)
		return summing->result == -ESTALE ? 0 : summing->result;
	return checksum_equal(&summing->sum, sum);
}

int restamp_checksum(struct engine *engine, const char *key, const struct object *object,
		     struct checksum *ret, struct error *err)
{
	struct summing summing = {engine, key, object, .err = err};
	for (uint64_t chunk = 0; chunk < content_chunks(object->size_bytes); chunk++)
		if (!restamp_sum_chunk(&summing, chunk))
			break;
	*ret = summing.sum;
	return summing.result;
}

int restamp_has_checksum(struct engine *engine, const char *key, const struct object *object,
			 const struct checksum *sum, struct error *err)
{
	struct summing summing;
	summing.result = restamp_checksum(engine, key, object, &summing.sum, err);
	return restamp_sum_is(&summing, sum);
}

/* Chunks come and go while this reads, so each is compared with its own checksum. */
struct comparing {
	struct summing summing;
	struct checksum expected;
	bool has_own_sums; /* Not in format 1, where only the copy has one. */
};

static bool restamp_compare_chunk(void *arg, uint64_t chunk, const struct chunk_record *record)
{
	struct comparing *comparing = arg;
	checksum_merge(&comparing->expected, &record->sum);
	comparing->has_own_sums &= record->stamp > 0;
	return restamp_sum_chunk(&comparing->summing, chunk);
}

/* Whether the cold file has the bytes that the content's checksum covers. */
static int restamp_verify(struct engine *engine, const char *key, const struct object *found,
			  const struct content *content, struct error *err)
{
	if (content->copy.form != COPY_PARTIAL)
		return restamp_has_checksum(engine, key, found, &content->sum, err);
	struct comparing comparing = {{engine, key, found, .err = err}, .has_own_sums = true};
	TRY(index_scan_chunks(engine->index, content, restamp_compare_chunk, &comparing));
	bool any = !checksum_equal(&comparing.expected, &(struct checksum){0});
	return restamp_sum_is(&comparing.summing,
			      any && comparing.has_own_sums ? &comparing.expected : &content->sum);
}

static bool restamp_was_read(struct engine *engine, const struct content *content)
{
	AUTO_FILE struct file *file = file_find(engine, content->ino);
	return file && file->fetched;
}

/* A verdict, or a failure. */
static int restamp_judge(struct engine *engine, const char *key, const struct cold_record *seen,
			 const struct object *found, enum likeness likeness, struct error *err)
{
	struct content content;
	struct inode inode;
	bool presumed = likeness == LIKENESS_PRESUMED;
	bool clean = S_ISREG(found->attributes.mode) &&
		     index_get_content(engine->index, seen->id, &content) == 0 &&
		     content_state(&content) == CONTENT_CLEAN && content.generation == seen->generation &&
		     index_get_inode(engine->index, content.ino, &inode) == 0 && inode.names;
	bool named = names_resolve(engine->index, key, &inode) == 0;

	/* Whoever has put the same bytes there again wants them there, so a removal does not take them. */
	if (!presumed && !named && (!clean || likeness == LIKENESS_REPLACED))
		return VERDICT_CHANGED;
	if (!clean && !presumed && seen->summed)
		return restamp_has_checksum(engine, key, found, &seen->sum, err);
	if (!clean)
		return presumed ? VERDICT_SAME : VERDICT_CHANGED;
	/* The chunks on flash prove nothing about other bytes that a job may have read (I5). */
	if (!presumed && content.copy.form == COPY_PARTIAL &&
	    content.copy.chunks < content_chunks(content.size_bytes) && restamp_was_read(engine, &content))
		return VERDICT_CHANGED;
	if (content.copy.form != COPY_NONE && (content.summed || content.copy.form == COPY_PARTIAL))
		return restamp_verify(engine, key, found, &content, err);
	if (presumed)
		return VERDICT_SAME;
	if (likeness == LIKENESS_REPLACED || content.copy.form != COPY_NONE)
		return VERDICT_CHANGED;
	if (!restamp_was_read(engine, &content))
		return VERDICT_UNREAD;
	return content.summed ? restamp_verify(engine, key, found, &content, err) : VERDICT_CHANGED;
}

static int restamp_record(struct engine *engine, const char *key, const struct cold_record *seen,
			  const char *version, enum verdict verdict, struct error *err)
{
	struct index *index = engine->index;
	struct cold_record now;
	struct content content;
	TRANSACTION(index);
	if (index_get_cold_record(index, key, &now) < 0 || now.id != seen->id ||
	    !g_str_equal(now.object.version, seen->object.version))
		return index_commit(index, err);
	g_strlcpy(now.object.version, version, sizeof(now.object.version));
	index_put_cold_record(index, key, &now);
	if (!S_ISREG(now.object.attributes.mode) || index_get_content(index, now.id, &content) < 0 ||
	    !g_str_equal(content.cold_key, key))
		return index_commit(index, err);
	if (verdict == VERDICT_UNREAD) {
		if (content_state(&content) != CONTENT_CLEAN || content.copy.form != COPY_NONE)
			return 0;
		content_forget_checksum(&content);
	}
	if (verdict == VERDICT_UNREAD || content.copy.form == COPY_PARTIAL)
		stale_mark(engine, content.ino, ""); /* The kernel may have pages from an earlier worker. */
	content_note_stored(&content, key, version, content.cold_generation);
	index_put_content(index, &content);
	return index_commit(index, err);
}

/* A label names the version, so that the copy can be adopted if the index is lost. */
static void restamp_label(struct engine *engine, uint64_t id)
{
	struct content content;
	AUTO_FILE struct file *file = NULL;
	if (index_get_content(engine->index, id, &content) < 0 || !copy_is_whole(&content.copy) ||
	    file_get(engine, content.ino, &file) < 0)
		return;
	LOCKED(&file->lock);
	copy_relabel_flushed(file);
}

/* Whether the store knows that only attributes have been set between the two. */
static bool restamp_descends(struct store *store, const char *key, const struct object *seen,
			     const struct object *found)
{
	struct object now;
	struct store_details details;
	if (!S_ISREG(found->attributes.mode) || found->size_bytes != seen->size_bytes ||
	    store->ops->stat(store, key, &now, &details, &(struct error){""}) < 0 ||
	    !g_str_equal(now.version, found->version))
		return false;
	for (int i = 0; details.lineage[i][0]; i++)
		if (store_compare(store, seen->version, details.lineage[i]) == LIKENESS_SAME)
			return true;
	return false;
}

int restamp_if_same(struct engine *engine, const char *key, const struct object *found, struct error *err)
{
	struct cold_record seen;
	if (engine->store->remote || index_get_cold_record(engine->index, key, &seen) < 0 ||
	    (seen.object.attributes.mode ^ found->attributes.mode) & S_IFMT)
		return 0;
	enum likeness likeness = store_compare(engine->store, seen.object.version, found->version);
	if (likeness == LIKENESS_SAME)
		return 0;
	int verdict = restamp_descends(engine->store, key, &seen.object, found) ? VERDICT_SAME
		      : likeness == LIKENESS_NONE                               ? VERDICT_CHANGED
						  : restamp_judge(engine, key, &seen, found, likeness, err);
	if (verdict == -EACCES || verdict == VERDICT_CHANGED)
		return 0;
	TRY(verdict);
	TRY(restamp_record(engine, key, &seen, found->version, verdict, err));
	restamp_label(engine, seen.id);
	return 1;
}

void restamp_after_unlink(struct engine *engine, const char *key)
{
	struct store *store = engine->store;
	struct content content;
	struct cold_record seen, other;
	struct object found;
	struct error ignored;
	if (!store->remote && index_get_cold_record(engine->index, key, &seen) == 0 &&
	    S_ISREG(seen.object.attributes.mode) &&
	    index_get_content(engine->index, seen.id, &content) == 0 &&
	    index_get_cold_record(engine->index, content.cold_key, &other) == 0 && other.id == seen.id &&
	    store->ops->stat(store, content.cold_key, &found, NULL, &ignored) == 0 &&
	    store_compare(store, other.object.version, found.version) == LIKENESS_PRESUMED &&
	    restamp_record(engine, content.cold_key, &other, found.version, VERDICT_SAME, &ignored) == 0)
		restamp_label(engine, seen.id);
}

int restamp_has_known_bytes(struct engine *engine, const char *key, const struct object *object,
			    struct error *err)
{
	struct cold_record seen;
	struct content content;
	TRY(index_get_cold_record(engine->index, key, &seen));
	if (index_get_content(engine->index, seen.id, &content) == 0 &&
	    content_state(&content) == CONTENT_CLEAN && content.generation == seen.generation &&
	    (content.summed || content.copy.form == COPY_PARTIAL))
		return restamp_verify(engine, key, object, &content, err);
	return seen.summed ? restamp_has_checksum(engine, key, object, &seen.sum, err) : -ENODATA;
}

int restamp_move(struct engine *engine, const char *key, const struct object *found, struct error *err)
{
	struct cold_record seen;
	{
		TRANSACTION(engine->index);
		TRY(index_get_cold_record(engine->index, key, &seen));
		if (found && !g_str_equal(seen.object.version, found->version))
			seen.former_version_hash = local_version_hash(seen.object.version);
		if (found) { /* The mtime stays, as versions know their files by it. */
			int64_t mtime_ns = seen.object.attributes.mtime_ns;
			seen.object.attributes = found->attributes;
			seen.object.attributes.mtime_ns = mtime_ns;
			seen.object.guessed = found->guessed;
		}
		index_put_cold_record(engine->index, key, &seen);
		TRY(index_commit(engine->index, err));
	}
	TRY(restamp_record(engine, key, &seen, found ? found->version : RESTAMP_NO_VERSION, VERDICT_SAME,
			   err));
	restamp_label(engine, seen.id);
	return 0;
}
