#include "compress.h"

#include "base/log.h"
#include "base/pool.h"
#include "engine/files/file_table.h"
#include "engine/state/live_policy.h"
#include "index/contents.h"
#include "move.h"
#include "store/frames_write.h"

#include <fcntl.h>

/* Frames cannot be passed through, and a smaller saving does not pay for that. */
#define WORTH_PERCENT 75
#define RETRY_US 4000
#define RETRY_US_MAX 256000
/* Files beyond this wait for their next read. */
#define QUEUED_MAX 262144

struct queued_file {
	struct engine *engine;
	uint64_t ino;
};

struct copy compress_judge(struct engine *engine, const struct content *content)
{
	struct copy copy = content->copy;
	if (copy.form != COPY_PLAIN || copy.sampled ||
	    live_policy_for_inode(engine, content->ino, RULE_BIT(RULE_COMPRESS)).settings.compress ==
		    COMPRESS_OFF)
		return copy;

	/* A single block cannot shrink, and a file that is mostly holes is small already. */
	uint64_t bytes = content->size_bytes;
	if (bytes > LOCAL_BLOCK_BYTES && bytes <= FRAMES_PLAIN_BYTES_MAX && copy.disk_bytes >= bytes / 2) {
		AUTO_CLOSE int fd =
			local_open_copy(content_local(engine, content), content_copy_name(content), O_RDONLY);
		if (fd < 0 || frames_estimate(fd, content->size_bytes, engine->budget, &bytes) < 0)
			return copy;
	}
	copy.sampled = !bytes || local_disk_bytes(bytes) * 100 > copy.disk_bytes * WORTH_PERCENT;
	if (!copy.sampled) {
		copy.form = COPY_FRAMES;
		copy.disk_bytes = local_disk_bytes(bytes);
	}
	return copy;
}

/* Spares the next close another sample. */
static int compress_note_sampled(struct file *file, const struct content *judged, struct error *err)
{
	struct index *index = file->engine->index;
	struct content content;
	LOCKED(&file->lock);
	TRANSACTION(index);
	if (index_get_content(index, file->content, &content) < 0 ||
	    content.copy.serial != judged->copy.serial || content.generation != judged->generation)
		return 0;
	content.copy.sampled = true;
	index_put_content(index, &content);
	TRY(index_commit(index, err));
	file_note_content(file, &content);
	return 0;
}

/* False if there is nothing to do for now. The file's next close queues it again. */
static bool compress_dequeue(struct file *file, struct content *ret)
{
	LOCKED(&file->lock);
	file->compress_queued = false;
	return !file->handles && !file->moving &&
	       index_get_content(file->engine->index, file->content, ret) == 0 &&
	       ret->copy.form == COPY_PLAIN && copy_tier(&ret->copy) == TIER_WARM && content_flushed(ret);
}

static void compress_run(void *arg)
{
	g_autofree struct queued_file *queued = arg;
	struct engine *engine = queued->engine;
	AUTO_FILE struct file *file = NULL;
	struct content content;
	if (engine->stopping || file_get(engine, queued->ino, &file) < 0 || !compress_dequeue(file, &content))
		return;

	struct error err;
	struct copy copy = compress_judge(engine, &content);
	int r = copy.form == COPY_FRAMES ? move_in_place(file, &content, &copy, &err)
		: copy.sampled           ? compress_note_sampled(file, &content, &err)
					 : 0;
	/* The kernel lets go of a copy a moment after it reports the close. */
	for (gulong pause_us = RETRY_US;
	     r == -EBUSY && pause_us <= RETRY_US_MAX && !file->handles && !engine->stopping; pause_us *= 4) {
		g_usleep(pause_us);
		r = move_in_place(file, &content, &copy, &err);
	}
	if (r < 0 && r != -EBUSY && r != -ENOSPC && r != -ECANCELED)
		log_warning("cannot compress %s: %s", content.cold_key, err.text);
}

static bool compress_is_ever_on(struct engine *engine)
{
	POLICY(policy, engine);
	return policy->config->compress != COMPRESS_OFF || rules_give(policy->rules, RULE_BIT(RULE_COMPRESS));
}

void compress_soon(struct file *file)
{
	struct engine *engine = file->engine;
	if (!file->plain || file->drive->tier != TIER_WARM || file->open || file->handles || file->sampled ||
	    file->compress_queued || !compress_is_ever_on(engine) ||
	    pool_load(engine->compress_pool, URGENCY_BACKGROUND) >= QUEUED_MAX)
		return;
	file->compress_queued = true;
	pool_submit(engine->compress_pool, URGENCY_BACKGROUND, compress_run,
		    g_memdup2(&(struct queued_file){engine, file->ino}, sizeof(struct queued_file)));
}
