#include "content.h"

#include "base/clock.h"
#include "store/checksum.h"

#include <assert.h>
#include <glib.h>

enum content_state content_state(const struct content *content)
{
	assert(!content->open || !content_flushed(content));
	return content->open ? CONTENT_WRITING : content_flushed(content) ? CONTENT_CLEAN : CONTENT_DIRTY;
}

bool content_was_written_here(const struct content *content)
{
	return content->generation != GENERATION_IMPORTED;
}

/* Whether it is being written, and was CLEAN just before. */
static bool content_may_prove_unchanged(const struct content *content)
{
	return content->open && content->cold_key[0] && content->cold_generation + 1 == content->generation;
}

bool content_needs_cold_bytes(const struct content *content)
{
	return content_flushed(content) || content_may_prove_unchanged(content);
}

uint64_t content_upload_generation(const struct content *content, bool checkpointed)
{
	assert(!checkpointed || content->open);
	if (!content->open)
		return content->generation;
	/* An open file that nobody has touched is still of the last one. */
	return content->maybe_changed && !checkpointed ? GENERATION_SNAPSHOT : content->generation - 1;
}

/* Leaves the rest of the cold key as it is, which is large. */
static void content_clear(struct content *content)
{
	memset(content, 0, offsetof(struct content, cold_key) + 1);
}

void content_init_from_cold(struct content *ret, uint64_t id, uint64_t ino, const char *key,
			    const struct object *object)
{
	content_clear(ret);
	ret->id = id;
	ret->ino = ino;
	ret->size_bytes = object->size_bytes;
	ret->generation = GENERATION_IMPORTED;
	content_note_stored(ret, key, object->version, GENERATION_IMPORTED);
	assert(content_state(ret) == CONTENT_CLEAN);
}

void content_init_created(struct content *ret, uint64_t id, const struct copy *copy, int64_t copy_mtime_ns)
{
	assert(copy->form == COPY_PLAIN);
	content_clear(ret);
	ret->id = ret->ino = id;
	ret->generation = GENERATION_CREATED;
	ret->open = ret->maybe_changed = true;
	ret->copy = *copy;
	ret->copy_mtime_ns = copy_mtime_ns;
}

void content_begin_write(struct content *content, int64_t copy_mtime_ns, bool on_disk, bool mtime_shows)
{
	enum content_state state = content_state(content);
	assert(state != CONTENT_WRITING);
	content->fsynced = state == CONTENT_DIRTY && (content->fsynced || on_disk);
	content->promised &= state == CONTENT_DIRTY;
	content->rewritten &= state == CONTENT_DIRTY;
	content->generation++;
	content->open = true;
	content->maybe_changed = !mtime_shows;
	content->copy_mtime_ns = copy_mtime_ns;
	content->copy.sampled = false;
}

bool content_note_stat(struct content *content, const struct stat *copy)
{
	assert(content_state(content) == CONTENT_WRITING);
	int64_t mtime_ns = clock_from_timespec(copy->st_mtim);
	uint64_t size_bytes = (uint64_t)copy->st_size, disk_bytes = (uint64_t)copy->st_blocks * 512;
	bool written = mtime_ns != content->copy_mtime_ns || size_bytes != content->size_bytes;
	if (!written && disk_bytes == content->copy.disk_bytes)
		return false;
	content->maybe_changed |= written;
	content->summed &= size_bytes == content->size_bytes;
	content->copy_mtime_ns = mtime_ns;
	content->size_bytes = size_bytes;
	content->copy.disk_bytes = disk_bytes;
	return true;
}

void content_note_mtime_set(struct content *content, int64_t copy_mtime_ns)
{
	content->copy_mtime_ns = copy_mtime_ns;
	content->maybe_changed |= content_state(content) == CONTENT_WRITING;
}

void content_note_truncated(struct content *content, bool has_writers)
{
	assert(content_state(content) == CONTENT_WRITING);
	content->fsynced = false;
	content->promised &= has_writers;
	content->maybe_changed = content->rewritten = true;
}

void content_note_writer(struct content *content, bool appends)
{
	assert(content_state(content) == CONTENT_WRITING);
	content->appended = appends;
}

void content_promise(struct content *content)
{
	assert(content_state(content) == CONTENT_WRITING);
	content->promised = true;
}

void content_note_fsynced(struct content *content)
{
	assert(content_state(content) != CONTENT_CLEAN);
	content->fsynced = true;
}

void content_checkpoint(struct content *content, const struct checksum *sum)
{
	assert(content_state(content) == CONTENT_WRITING);
	content->generation += !content->summed || !checksum_equal(sum, &content->sum);
	content->sum = *sum;
	content->summed = content->maybe_changed = true;
}

bool content_needs_checksum(const struct content *content)
{
	return content->maybe_changed || !content->summed;
}

/* Once the cold tier has the bytes, a promise about the copy is kept. */
static void content_end_promises(struct content *content)
{
	if (content_flushed(content))
		content->fsynced = content->promised = false;
}

void content_seal(struct content *content, const struct checksum *sum, uint64_t stamp)
{
	assert(content_state(content) == CONTENT_WRITING);
	assert(sum || !content_needs_checksum(content));
	bool unchanged = !content->maybe_changed || (content->summed && checksum_equal(sum, &content->sum));
	if (unchanged && content_may_prove_unchanged(content))
		content->generation--;
	if (sum)
		content->sum = *sum;
	content->summed = true;
	content->open = content->maybe_changed = content->appended = false;
	content->copy.stamp = stamp;
	content_end_promises(content);
}

void content_note_stored(struct content *content, const char *key, const char *version, uint64_t generation)
{
	assert(key[0] && generation <= content->generation - content->open); /* I3 */
	if (generation != content->cold_generation ||
	    (generation == GENERATION_SNAPSHOT && !g_str_equal(version, content->cold_version)))
		content->rewritten = false;
	g_strlcpy(content->cold_key, key, sizeof(content->cold_key));
	g_strlcpy(content->cold_version, version, sizeof(content->cold_version));
	content->cold_generation = generation;
	content_end_promises(content);
}

void content_forget_checksum(struct content *content)
{
	assert(content_state(content) == CONTENT_CLEAN && content->copy.form == COPY_NONE);
	content->summed = false;
}

void content_note_grown(struct content *content, const struct object *object, const struct checksum *sum)
{
	assert(content_state(content) == CONTENT_CLEAN && object->size_bytes > content->size_bytes);
	content->size_bytes = object->size_bytes;
	content->sum = *sum;
	content->summed = true;
	g_strlcpy(content->cold_version, object->version, sizeof(content->cold_version));
}

void content_note_cold_moved(struct content *content, const char *key)
{
	assert(content->cold_key[0] && key[0]);
	g_strlcpy(content->cold_key, key, sizeof(content->cold_key));
}

void content_note_rewritten(struct content *content)
{
	content->rewritten = true;
}

void content_lose_cold(struct content *content)
{
	assert(copy_is_whole(&content->copy) || !content_flushed(content)); /* I2 */
	content->cold_key[0] = '\0';
	content->cold_generation = GENERATION_SNAPSHOT;
}

void content_disown_cold(struct content *content)
{
	assert(content_state(content) == CONTENT_CLEAN && copy_is_whole(&content->copy));
	content->generation += 2;
	content->fsynced = content->rewritten = true;
}

/* Whether it still has the size of its last checksum, so that sealing it will show any change. */
static bool content_is_comparable(const struct content *content, const struct stat *copy)
{
	return content_may_prove_unchanged(content) && content->summed &&
	       content->size_bytes == (uint64_t)copy->st_size;
}

enum content_fate content_judge_power_loss(const struct content *content, const struct stat *copy,
					   bool replaces)
{
	assert(content_state(content) != CONTENT_CLEAN);
	if (content->fsynced)
		return FATE_KEPT;
	/* A sync of data alone leaves the mtime behind, so that proves nothing of a promised file. */
	if (content->promised && copy->st_size)
		return replaces && !content_is_comparable(content, copy) ? FATE_KEPT_WITH_OLD : FATE_KEPT;
	if (content_may_prove_unchanged(content) && !content->maybe_changed &&
	    clock_from_timespec(copy->st_mtim) == content->copy_mtime_ns)
		return FATE_UNTOUCHED;
	return replaces ? FATE_SET_ASIDE : FATE_KEPT;
}

void content_abandon_write(struct content *content)
{
	assert(content_may_prove_unchanged(content) && !content->maybe_changed && !content->fsynced);
	content->generation--;
	content->open = content->appended = false;
	content->copy = (struct copy){COPY_NONE};
	content_end_promises(content);
}

void content_resume_write(struct content *content, const struct stat *copy)
{
	assert(content_state(content) != CONTENT_CLEAN && content->copy.form == COPY_PLAIN);
	/* Whatever the disk has is what the file is now; sealing it will take its size and checksum. */
	content->summed = content_is_comparable(content, copy);
	content->generation += !content->open;
	content->open = content->maybe_changed = content->fsynced = true;
	content->promised = false;
	content->copy_mtime_ns = clock_from_timespec(copy->st_mtim);
}
