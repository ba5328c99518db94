#include "listing.h"

#include "base/key.h"
#include "base/log.h"
#include "engine/core/health.h"
#include "engine/core/waiter.h"
#include "engine/core/work.h"
#include "engine/state/freshness.h"
#include "external.h"
#include "index/namespace.h"
#include "learn.h"
#include "question.h"

struct first_listing {
	struct engine *engine;
	uint64_t ino;
	const char *key;
	struct error *err;
};

static int listing_run(struct engine *engine, const char *key, int64_t since_ns, store_page_fn *page,
		       void *arg, struct object *ret_marker, struct error *err)
{
	int r;
	struct cold_wait wait = {since_ns};
	do
		r = engine->store->ops->list(engine->store, key, page, arg, ret_marker, err);
	while (health_retry_cold(engine, &r, &wait, err));
	return r == 0 || r == -ECANCELED || r == -EACCES ? r : -EIO; /* Never "no such file" (I5). */
}

int listing_read(struct engine *engine, const char *key, int64_t since_ns, store_page_fn *page, void *arg,
		 struct error *err)
{
	return listing_run(engine, key, since_ns, page, arg, NULL, err);
}

struct intake {
	struct engine *engine;
	const char *key;
	store_page_fn *page;
	void *arg;
	struct cold_wait wait;
	struct error *err;
	struct object marker;
	bool marker_taken;
};

/* Before the entries, as it says who may reach them (I10). */
static int listing_take_marker(struct intake *intake)
{
	if (intake->marker_taken)
		return 0;
	int r;
	do
		r = question_marker(intake->engine, intake->key, &intake->marker, intake->err);
	while (health_retry_cold(intake->engine, &r, &intake->wait, intake->err));
	intake->marker_taken = true;
	return r == -EIO || r == -ECANCELED ? r : 0;
}

static int listing_take_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct intake *intake = arg;
	TRY(listing_take_marker(intake));
	return intake->page(intake->arg, entries, count);
}

int listing_take_in(struct engine *engine, const char *key, int64_t since_ns, store_page_fn *page, void *arg,
		    struct error *err)
{
	struct intake intake = {engine, key, page, arg, {since_ns}, err};
	TRY(listing_run(engine, key, since_ns, listing_take_page, &intake, &intake.marker, err));
	TRY(listing_take_marker(&intake));
	learn_note_listed(engine, key);
	return 0;
}

static int listing_add_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct first_listing *listing = arg;
	struct index *index = listing->engine->index;
	struct inode directory;
	if (listing->engine->stopping)
		return -ECANCELED;
	TRANSACTION(index);
	if (index_get_inode(index, listing->ino, &directory) < 0 || !directory.unlisted)
		return index_commit(index, listing->err);

	bool fresh = !directory.entries;
	for (const struct store_entry *found = entries; found < entries + count; found++) {
		struct entry entry;
		g_autofree char *key =
			key_child(listing->key, found->name, S_ISDIR(found->object.attributes.mode));
		if (strlen(key) >= KEY_BYTES)
			log_warning("left out, as its path is over %d bytes: %s", KEY_BYTES - 1, key);
		else if (fresh || index_get_entry(index, directory.ino, found->name, &entry) == -ENOENT)
			external_import(listing->engine, &directory, key, found);
	}
	index_put_inode(index, &directory);
	return index_commit(index, listing->err);
}

/* Call before asking the cold tier. */
static void listing_note_start(struct engine *engine, const struct inode *directory)
{
	if (!directory->entries) /* Otherwise those are as old as they were. */
		freshness_note_listed(engine->freshness, directory->ino, 0, clock_steady_ns());
}

static int listing_work(struct engine *engine, const struct work *work, struct error *err)
{
	struct inode directory;
	int r = index_get_inode(engine->index, work->id, &directory);
	if (r < 0 || !directory.unlisted)
		return r == -EIO ? error_sys(err, r, "cannot read the index") : 0;
	struct first_listing listing = {engine, work->id, directory.text, err};
	listing_note_start(engine, &directory);
	TRY(listing_take_in(engine, directory.text, work->since_ns, listing_add_page, &listing, err));

	TRANSACTION(engine->index);
	if (index_get_inode(engine->index, work->id, &directory) == 0) {
		directory.unlisted = false;
		directory.text[0] = '\0';
		index_put_inode(engine->index, &directory);
		freshness_note_listed(engine->freshness, directory.ino, directory.entries, INT64_MIN);
		if (directory.ino == ROOT_INO && !directory.entries && engine->store->remote)
			log_warning("%s has no objects, so the mount is empty; if it should have some, check "
				    "the prefix",
				    engine->store->name);
	}
	return index_commit(engine->index, err);
}

int listing_await(struct engine *engine, uint64_t ino, enum urgency urgency, struct waiter *waiter)
{
	struct work work = {.run = listing_work, .id = ino, .pool = engine->listing_pool, .urgency = urgency};
	if (waiter)
		return work_await(engine, &work, waiter, WAIT_LISTING);
	work_start(engine, &work);
	return 0;
}

int listing_need(struct engine *engine, const struct inode *directory, struct waiter *waiter)
{
	return directory->unlisted ? listing_await(engine, directory->ino, URGENCY_DEMAND, waiter) : 0;
}

static int listing_probe_work(struct engine *engine, const struct work *work, struct error *err)
{
	struct inode directory;
	if (index_get_inode(engine->index, work->id, &directory) < 0 || !directory.unlisted)
		return 0;

	listing_note_start(engine, &directory);
	struct store_details details;
	struct store_entry found = {work->name, details.target};
	int r = -ENOENT;
	/* The directory first: where a store has both, that keeps the name. */
	for (int is_directory = 1; is_directory >= 0 && r == -ENOENT; is_directory--) {
		g_autofree char *key = key_child(directory.text, work->name, is_directory);
		if (strlen(key) >= KEY_BYTES || strcmp(key, STORE_PRIVATE) == 0)
			return 0;
		struct cold_wait wait = {work->since_ns};
		do
			r = engine->store->ops->stat(engine->store, key, &found.object, &details, err);
		while (health_retry_cold(engine, &r, &wait, err));
	}
	if (r < 0)
		return r == -ENOENT ? 0 : r == -EACCES || r == -ECANCELED ? r : -EIO;
	return listing_add_page(&(struct first_listing){engine, work->id, directory.text, err}, &found, 1);
}

int listing_probe(struct engine *engine, const struct inode *directory, const char *name,
		  struct waiter *waiter)
{
	if (!directory->unlisted || (waiter->waited & WAIT_PROBE))
		return -ENOENT;
	if (engine->config->scan) /* Its neighbours will be wanted next. */
		listing_await(engine, directory->ino, URGENCY_PREFETCH, NULL);
	struct work work = {
		.run = listing_probe_work, .id = directory->ino, .name = name, .pool = engine->listing_pool};
	return work_await(engine, &work, waiter, WAIT_PROBE);
}

int listing_ensure_above(struct engine *engine, const char *key, struct error *err)
{
	struct blocking_waiter blocking;
	blocking_waiter_init(&blocking);
	for (const char *end = key; end && index_totals(engine->index).unlisted;
	     end = strchr(end, '/'), end += !!end) {
		g_autofree char *above = g_strndup(key, (size_t)(end - key));
		uint64_t ino;
		int r = index_get_unlisted(engine->index, above, &ino);
		if (r == 0) {
			r = listing_await(engine, ino, URGENCY_DEMAND, &blocking.waiter);
			blocking_waiter_again(&blocking, &r, err);
		}
		if (r < 0 && r != -ENOENT)
			return r;
	}
	return 0;
}
