#include "source.h"

#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/files/file_table.h"
#include "engine/namespace/external_check.h"
#include "engine/namespace/follow.h"
#include "engine/namespace/question.h"
#include "engine/versions/version_source.h"
#include "index/contents.h"
#include "store/shared/read.h"

#define RELOCATIONS_MAX 16

struct reading {
	struct engine *engine;
	int64_t since_ns;
};

static int source_read_cold(const struct shared_range *range, uint64_t offset_bytes, void *data, size_t bytes,
			    struct error *err)
{
	const struct reading *reading = range->arg;
	struct engine *engine = reading->engine;
	if (g_str_has_prefix(range->key, PACK_FOLDER))
		return version_source_read_image(engine, range->key, offset_bytes, data, bytes,
						 reading->since_ns, err);
	int r;
	struct cold_wait wait = {reading->since_ns};
	do
		r = engine->store->ops->read(engine->store, range->key, range->version, offset_bytes, data,
					     bytes, range->described, err);
	while (health_retry_cold(engine, &r, &wait, err));
	if (r == 0)
		engine->tier[TIER_COLD].read_bytes += bytes;
	return r;
}

/* The shared tier's word will do unless the object has been stored again since. */
static int source_answer(struct engine *engine, const struct question *question, struct object *described,
			 int64_t since_ns, struct error *err)
{
	bool current =
		!described->guessed && (described->version[0] || described->as_of_ns >= question->listed_ns);
	g_strlcpy(described->version, question->seen.version, sizeof(described->version));
	int r;
	struct cold_wait wait = {since_ns};
	do
		r = current ? question_answer(engine, question, described, err)
			    : question_ask(engine, question, err);
	while (health_retry_cold(engine, &r, &wait, err));
	return r;
}

static int source_read_version(struct engine *engine, const struct content *content,
			       const struct source_range *range, struct error *err)
{
	struct reading reading = {engine, range->since_ns};
	struct object described = {.guessed = true};
	AUTO_QUESTION struct question question = {0};
	int asks = question_begin(engine, content->ino, &question, err);
	TRY(asks);
	struct shared_range wanted = {content->cold_key, content->cold_version, range->offset_bytes,
				      range->data,       range->bytes,          source_read_cold,
				      &reading,          range->staging,        &described};
	TRY(engine->shared ? shared_read(engine->shared, &wanted, err)
			   : source_read_cold(&wanted, range->offset_bytes, range->data, range->bytes, err));
	if (engine->shared && version_source_is_image(content))
		TRY(version_source_accept_image(engine, content->cold_key, range->offset_bytes, range->data,
						range->bytes, range->since_ns, err));
	/* Before anyone has the bytes (I10). */
	if (asks && g_str_equal(question.key, content->cold_key) &&
	    g_str_equal(question.seen.version, content->cold_version))
		TRY(source_answer(engine, &question, &described, range->since_ns, err));
	AUTO_FILE struct file *file = file_find(engine, content->ino);
	if (file) {
		file->fetched = true;
		follow_note_fetched(file, content, range->offset_bytes, range->data, range->bytes);
	}
	return 0;
}

/* Reads from wherever the cold tier has the content now: write-back may be moving it. */
int source_read(struct engine *engine, const struct source_range *range, struct error *err)
{
	for (unsigned tries = 0;; tries++) {
		struct content content;
		int r = index_get_content(engine->index, range->content, &content);
		if (r == -EIO)
			return error_sys(err, r, "cannot read the index");
		if (r < 0 || content.generation != range->generation ||
		    (range->staging ? !content_flushed(&content) : copy_is_whole(&content.copy)))
			return OUTDATED;
		if (!range->bytes)
			return 0;

		if (!content.cold_version[0] &&
		    (r = version_source_relocate(engine, &content, range->since_ns, err))) {
			TRY(r);
			continue;
		}
		r = source_read_version(engine, &content, range, err);
		if (r != -ESTALE || tries == RELOCATIONS_MAX)
			return r == 0 || r == -ESTALE || r == -ECANCELED ? r : -EIO;

		struct content now;
		TRY(r = version_source_relocate(engine, &content, range->since_ns, err));
		if (!r)
			external_check_when_free(engine, content.cold_key);
		if (index_get_content(engine->index, content.id, &now) < 0 ||
		    (now.generation == content.generation && !strcmp(now.cold_key, content.cold_key) &&
		     !strcmp(now.cold_version, content.cold_version)))
			return -ESTALE;
	}
}
