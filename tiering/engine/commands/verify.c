#include "verify.h"

#include "engine/core/health.h"
#include "engine/core/task_group.h"
#include "engine/versions/version_bytes.h"
#include "engine/versions/version_view.h"
#include "store/checksum.h"
#include "verify_pack.h"

struct verification {
	const struct version *version;
	verdict_fn *report;
	struct task_group task_group;
	GQueue verdicts; /* Under the task group's lock. */
};

struct check {
	struct verification *verification;
	struct manifest_entry entry;
};

struct verdict {
	enum verdict_kind kind;
	const char *fault;
	char path[];
};

/* -EBADMSG if its bytes are wrong, and -ESTALE if they have just moved. */
static int verify_once(struct engine *engine, const char *key, const struct manifest_entry *entry,
		       struct error *err)
{
	struct object object;
	g_autofree char *found_key = NULL;
	TRY(version_bytes_locate(engine, key, entry, &object, &found_key, err));
	if (!entry->summed)
		return 0;
	struct checksum sum = {0};
	g_autofree char *chunk = g_malloc(MIN(entry->size_bytes, CHUNK_BYTES));
	for (uint64_t at = 0; at < entry->size_bytes; at += CHUNK_BYTES) {
		size_t bytes = MIN(CHUNK_BYTES, entry->size_bytes - at);
		TRY(engine->store->ops->read(engine->store, found_key, object.version, at, chunk, bytes, NULL,
					     err));
		engine->tier[TIER_COLD].read_bytes += bytes;
		checksum_add(&sum, at, chunk, bytes);
	}
	return checksum_equal(&sum, &entry->sum) ? 0 : -EBADMSG;
}

static int verify_file(struct engine *engine, void *arg, struct error *err)
{
	const struct check *check = arg;
	const struct manifest_entry *entry = &check->entry;
	g_autofree char *key =
		g_strconcat(check->verification->version->header.dataset, "/", entry->path, NULL);
	int r = verify_once(engine, key, entry, err);
	if (r == -ESTALE)
		r = verify_once(engine, key, entry, err);
	if (r < 0 && r != -ENOENT && r != -EBADMSG)
		return r;

	struct verdict *verdict = g_malloc(sizeof(*verdict) + strlen(entry->path) + 1);
	verdict->kind = r < 0 ? VERIFIED_NOT : entry->summed ? VERIFIED_BY_CHECKSUM : VERIFIED_BY_ETAG;
	verdict->fault = r == -ENOENT ? "changed or removed by something other than tierfs"
			 : r < 0      ? "does not match its checksum"
				      : NULL;
	g_stpcpy(verdict->path, entry->path);
	LOCKED(&check->verification->task_group.lock);
	g_queue_push_tail(&check->verification->verdicts, verdict);
	return 0;
}

static void verify_report(struct verification *verification)
{
	lock_take(&verification->task_group.lock);
	GQueue verdicts = verification->verdicts;
	g_queue_init(&verification->verdicts);
	lock_release(&verification->task_group.lock);
	while (verdicts.length) {
		g_autofree struct verdict *verdict = g_queue_pop_head(&verdicts);
		verification->report(verification->task_group.progress, verdict->path, verdict->kind,
				     verdict->fault);
	}
}

static int verify_start(void *arg, const struct manifest_entry *none, const struct manifest_entry *entry)
{
	struct verification *verification = arg;
	if (!S_ISREG(entry->attributes.mode))
		return 0;
	struct check *check = g_new(struct check, 1);
	*check = (struct check){verification, *entry};
	verify_report(verification);
	return task_group_add(&verification->task_group, verify_file, check, entry->size_bytes);
}

int dataset_verify(struct engine *engine, struct version *version, verdict_fn *report,
		   struct progress *progress, struct error *err)
{
	TRY(health_check_cold(engine, err));
	if (version->pack)
		return verify_pack(engine, version, report, progress, err);
	struct verification verification = {version, report, task_group_begin(engine, progress)};
	struct version_header header;
	TRY(version_view_header(version, progress, &header));
	progress->total_files = header.files;
	progress->total_bytes = header.bytes;
	int r = task_group_end(&verification.task_group,
			       version_view_each(version, verify_start, &verification, progress), err);
	verify_report(&verification);
	return r;
}
