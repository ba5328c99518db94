#include "engine/journal.h"

#include "base/log.h"
#include "engine/core/engine.h"
#include "engine/state/stale.h"
#include "index/namespace.h"
#include "index/pending.h"

#include <sys/stat.h>

#define BATCH 256

struct batch {
	unsigned count;
	uint64_t ids[BATCH];
	struct stale records[BATCH];
};

static bool journal_collect(void *arg, uint64_t id, const struct stale *stale)
{
	struct batch *batch = arg;
	batch->ids[batch->count] = id;
	batch->records[batch->count] = *stale;
	return ++batch->count < BATCH;
}

int engine_add_stale(struct engine *engine, const struct stale_entry *entries, size_t count,
		     struct error *err)
{
	TRANSACTION(engine->index);
	for (size_t i = 0; i < count; i++)
		stale_mark(engine, entries[i].ino, entries[i].name);
	return index_commit(engine->index, err);
}

void engine_drain_stale(struct engine *engine, bool (*send)(void *arg, struct stale_entry entry), void *arg)
{
	struct index *index = engine->index;
	g_autofree struct batch *batch = g_new(struct batch, 1);
	{
		TRANSACTION(index); /* Waits for the one that called the hook. */
	}
	for (uint64_t after = 0;; after = batch->ids[batch->count - 1]) {
		batch->count = 0;
		if (index_scan_stale(index, after, journal_collect, batch) < 0 || !batch->count)
			return;
		for (const struct stale *stale = batch->records; stale < batch->records + batch->count;
		     stale++) {
			struct entry now;
			bool is_directory = stale->name[0] &&
					    index_get_entry(index, stale->ino, stale->name, &now) == 0 &&
					    S_ISDIR(now.type);
			if (!send(arg, (struct stale_entry){stale->ino, stale->name, is_directory}))
				return;
		}

		struct error err;
		TRANSACTION(index);
		for (unsigned i = 0; i < batch->count; i++)
			index_delete_stale(index, batch->ids[i]);
		if (index_commit(index, &err) < 0)
			log_error("%s", err.text);
	}
}

struct receipt_scan {
	void (*visit)(void *arg, uint64_t connection, uint64_t unique, uint64_t ino);
	void *arg;
};

static void journal_visit_receipt(void *arg, const struct answered *answered)
{
	const struct receipt_scan *scan = arg;
	scan->visit(scan->arg, answered->connection, answered->unique, answered->ino);
}

int engine_scan_receipts(struct engine *engine,
			 void (*visit)(void *arg, uint64_t connection, uint64_t unique, uint64_t ino),
			 void *arg)
{
	return index_scan_answered(engine->index, journal_visit_receipt, &(struct receipt_scan){visit, arg});
}
