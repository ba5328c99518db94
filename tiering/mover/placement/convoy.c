#include "mover/placement/convoy.h"

#include "mover/crew.h"
#include "mover/namespace/names.h"
#include "mover/placement/move.h"
#include "mover/reading/stream.h"

#define BUSY_RETRY_US 20000

struct convoy {
	struct tiers *tiers;
	struct need need;
	struct crew crew; /* It fails only by being cancelled: a file that will not move stops no other. */

	pthread_mutex_t lock;
	uint64_t failures;
	GArray *busy; /* Of steps. */
	int failure;
	struct error err; /* The first failure, or failing that, why a file is busy. */
};

struct step {
	struct convoy *convoy;
	enum order_kind kind;
	enum tier to;
	uint64_t ino, size_bytes, reported_bytes;
};

bool convoy_needs_move(enum order_kind kind, enum tier to, const struct content *content)
{
	if (kind == ORDER_DEMOTE)
		return content->copy.form != COPY_NONE && content->copy.tier < to;
	return !copy_is_whole(&content->copy) || content->copy.tier > to ||
	       (kind == ORDER_PIN && content->copy.tier != to);
}

static bool step_proceed(void *arg, uint64_t bytes)
{
	struct step *step = arg;
	step->reported_bytes += bytes;
	return crew_count(&step->convoy->crew, 0, bytes);
}

static int step_move(struct step *step, struct file *file, struct error *err)
{
	struct convoy *convoy = step->convoy;
	struct content content;
	if (step->kind != ORDER_DEMOTE) {
		struct fill fill = {step->to,     step->to, convoy->need, PRIORITY_BACKGROUND,
				    step_proceed, step};
		TRY(stream_fill(file, &fill, err));
		if (step->to == TIER_HOT)
			return move_copy(file, TIER_WARM, TIER_HOT, &convoy->need, err);
		return step->kind == ORDER_PIN ? move_copy(file, TIER_HOT, TIER_WARM, &convoy->need, err) : 0;
	}
	TRY(index_get_content(convoy->tiers->index, file->content, &content));
	if (step->to == TIER_WARM && content.copy.form != COPY_PARTIAL)
		return move_copy(file, TIER_HOT, TIER_WARM, &convoy->need, err);
	for (enum tier tier = TIER_HOT; tier < step->to; tier++)
		TRY(move_drop(file, tier, err));
	/* It may have been on its way up just then. */
	TRY(index_get_content(convoy->tiers->index, file->content, &content));
	return convoy_needs_move(step->kind, step->to, &content) ? error_set(err, -EBUSY, "it is being read")
								 : 0;
}

static int step_run(struct tiers *tiers, void *arg, struct error *unused)
{
	struct step *step = arg;
	struct convoy *convoy = step->convoy;
	struct error err = {""};
	AUTO_FILE struct file *file = NULL;
	g_autofree char *key = NULL;
	int r = step_proceed(step, 0) ? files_get(tiers, step->ino, &file) : -ECANCELED;
	if (r == 0)
		r = step_move(step, file, &err);
	if (r < 0 && names_key_of(convoy->tiers->index, step->ino, &key) < 0)
		r = 0; /* It was removed meanwhile. */

	crew_count(&convoy->crew, r == 0, (r == 0 ? step->size_bytes : 0) - step->reported_bytes);
	LOCKED(&convoy->lock);
	if (r < 0 && !convoy->failure)
		error_set(&convoy->err, r, "%s: %s", key, err.text[0] ? err.text : g_strerror(-r));
	if (r == -EBUSY) {
		g_array_append_val(convoy->busy, *step);
	} else if (r < 0) {
		convoy->failure = convoy->failure ? convoy->failure : r;
		convoy->failures++;
	}
	return 0;
}

struct convoy *convoy_new(struct tiers *tiers, uint64_t spare_from_stamp, struct progress *progress)
{
	struct convoy *convoy = g_new(struct convoy, 1);
	*convoy = (struct convoy){
		.tiers = tiers,
		.need = {.forced = true, .uses_headroom = true, .spare_from_stamp = spare_from_stamp},
		.crew = crew_begin(tiers, progress),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.busy = g_array_new(FALSE, FALSE, sizeof(struct step)),
	};
	return convoy;
}

void convoy_free(struct convoy *convoy)
{
	crew_cancel(&convoy->crew);
	g_array_unref(convoy->busy);
	g_free(convoy);
}

static int convoy_start(struct convoy *convoy, struct step step)
{
	step.reported_bytes = 0;
	return crew_add_part(&convoy->crew, step_run, g_memdup2(&step, sizeof(step)), 0);
}

int convoy_add(struct convoy *convoy, enum order_kind kind, enum tier to, const struct content *content)
{
	return convoy_start(convoy, (struct step){convoy, kind, to, content->ino, content->size_bytes, 0});
}

uint64_t convoy_failures(struct convoy *convoy)
{
	LOCKED(&convoy->lock);
	return convoy->failures;
}

int convoy_finish(struct convoy *convoy, int64_t patience_ns, struct error *err)
{
	TRY(crew_end(&convoy->crew, 0, err));
	for (int64_t until_ns = clock_steady_ns() + patience_ns;
	     convoy->busy->len && clock_steady_ns() < until_ns;) {
		g_usleep(BUSY_RETRY_US);
		g_autoptr(GArray) busy = g_array_copy(convoy->busy);
		g_array_set_size(convoy->busy, 0);
		for (unsigned i = 0; i < busy->len; i++)
			TRY(convoy_start(convoy, g_array_index(busy, struct step, i)));
		TRY(crew_end(&convoy->crew, 0, err));
	}

	uint64_t left = convoy->failures + convoy->busy->len;
	if (!left)
		return 0;
	return error_set(err, convoy->failure ? convoy->failure : -EBUSY, "%" PRIu64 " %s not moved; %s%s",
			 left, left == 1 ? "file was" : "files were", convoy->err.text,
			 convoy->failure ? "" : "; try again once it is closed");
}
