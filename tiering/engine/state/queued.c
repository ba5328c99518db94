#include "queued.h"

#include <assert.h>
#include <errno.h>
#include <glib.h>

void queued_touch(struct queued *queued, uint64_t seq, int64_t now_ns, int64_t delay_ns)
{
	assert(seq > queued->seq);
	if (!queued->seq)
		*queued = (struct queued){.first_seq = seq, .since_ns = now_ns};
	queued->seq = seq;
	queued->changed_ns = now_ns;
	queued->mapped = queued->held = false;
	if (queued->failure_code != EHOSTUNREACH)
		queued->failure_code = 0;
	bool overdue = now_ns - queued->since_ns > DELAYS_MAX * delay_ns;
	queued->due_ns = now_ns + (overdue ? delay_ns / DELAYS_MAX : delay_ns);
}

void queued_carry(struct queued *queued, uint64_t first_seq, int64_t since_ns)
{
	assert(queued->seq);
	queued->first_seq = MIN(queued->first_seq, first_seq);
	queued->since_ns = MIN(queued->since_ns, since_ns);
	queued->carried_seq = queued->carried ? MIN(queued->carried_seq, first_seq) : first_seq;
	queued->carried = true;
}

void queued_inherit(struct queued *queued, const struct queued *tree, bool is_directory)
{
	assert(tree->seq && tree->seq < queued->seq);
	queued_carry(queued, tree->first_seq, tree->since_ns);
	queued->due_ns = tree->due_ns;
	queued->tree |= is_directory;
	queued->forced |= tree->forced;
}

void queued_force(struct queued *queued)
{
	assert(queued->seq);
	queued->forced = true;
}

void queued_mark_tree(struct queued *queued)
{
	assert(queued->seq);
	queued->tree = true;
}

void queued_note_held(struct queued *queued)
{
	assert(queued->seq);
	queued->held = true;
}

void queued_note_expanded(struct queued *queued, uint64_t task_seq)
{
	assert(queued->seq >= task_seq);
	if (queued->seq != task_seq)
		return;
	queued->tree = false;
	queued->attempts = queued->failure_code = 0;
}

bool queued_note_tried(struct queued *queued, uint64_t link)
{
	assert(queued->seq);
	bool news = !queued->tried || queued->tried_link != link;
	queued->tried = true;
	queued->tried_link = link;
	return news;
}

void queued_note_mapped(struct queued *queued, uint64_t task_seq, int64_t now_ns)
{
	assert(queued->seq >= task_seq);
	queued->failed_ns = now_ns;
	queued->mapped = queued->seq == task_seq;
}

void queued_note_failed(struct queued *queued, uint64_t task_seq, int code, const char *failure,
			int64_t now_ns)
{
	assert(queued->seq >= task_seq && code < 0 && failure[0]);
	bool outage = code == -EHOSTUNREACH;
	queued->failed_ns = now_ns;
	queued->mapped = false;
	if (!outage && queued->failure_code && queued->failure_code != (uint32_t)-code &&
	    queued->failure_code != EHOSTUNREACH)
		queued->attempts = 0; /* Whatever was in the way has gone. */
	queued->attempts = outage ? MAX(queued->attempts, 1) : queued->attempts + 1;
	queued->failure_code = outage || queued->seq == task_seq ? (uint32_t)-code : 0;
	g_strlcpy(queued->failure, failure, sizeof(queued->failure));
}

enum failure queued_failure(const struct queued *queued)
{
	switch (queued->failure_code) {
	case EHOSTUNREACH:
		return FAILURE_OUTAGE;
	case EACCES:
	case EROFS:
		return FAILURE_REFUSED;
	case EFBIG:
		return FAILURE_TOO_LARGE;
	case ENOSPC:
	case EDQUOT:
		return FAILURE_NO_ROOM;
	default:
		return queued->attempts ? FAILURE_OTHER : FAILURE_NONE;
	}
}

bool queued_is_stuck(const struct queued *queued)
{
	enum failure failure = queued_failure(queued);
	return failure > FAILURE_OTHER || (failure == FAILURE_OTHER && queued->attempts >= ATTEMPTS_STUCK);
}

bool queued_fails_flush(const struct queued *queued, int64_t began_ns)
{
	if (queued_failure(queued) >= FAILURE_TOO_LARGE)
		return queued->failed_ns >= began_ns;
	return queued_is_stuck(queued) && queued->attempts >= ATTEMPTS_STUCK &&
	       queued->failed_ns - began_ns >= 2 * RETRY_NS;
}

bool queued_finish(struct queued *queued, uint64_t task_seq, uint64_t began_seq, bool unfinished,
		   int64_t now_ns)
{
	assert(queued->seq >= task_seq && began_seq);
	bool touched = queued->seq != task_seq;
	if (!touched && !unfinished)
		return true;
	/* What changed before the task began has gone out, unless a rename has brought in something older. */
	if (touched && queued->carried) {
		queued->first_seq = MIN(began_seq, queued->carried_seq);
	} else if (!touched || !queued->tree) {
		queued->first_seq = began_seq;
		queued->since_ns = now_ns;
		queued->forced = false;
	}
	queued->carried = false;
	queued->attempts = queued->failure_code = 0;
	queued->tried = false;
	return false;
}

void barrier_note_upload(struct barrier *barrier, uint64_t first_seq)
{
	barrier->upload_seq = MIN(barrier->upload_seq, first_seq);
}

void barrier_note_saved(struct barrier *barrier, uint64_t first_seq)
{
	barrier->saved_seq = MIN(barrier->saved_seq, first_seq);
}

bool barrier_holds(const struct barrier *barrier, const struct queued *removal)
{
	return !removal->forced && removal->seq > MIN(barrier->upload_seq, barrier->saved_seq);
}

bool barrier_needs_snapshot(const struct barrier *barrier, const struct queued *removal)
{
	return !removal->forced && removal->seq > barrier->saved_seq;
}
