/* First listings, probes for single names, and the background scan. */
#include "mover/namespace/listing.h"

#include "base/log.h"
#include "mover/health.h"
#include "mover/namespace/names.h"
#include "mover/namespace/outside.h"

struct first_listing {
	struct tiers *tiers;
	uint64_t ino;
	const char *key;
	struct error *err;
};

struct listings *listings_new(void)
{
	return g_new0(struct listings, 1);
}

void listings_free(struct listings *listings)
{
	g_free(listings);
}

int listing_read(struct tiers *tiers, const char *key, int64_t since_ns, store_page_fn *page, void *arg,
		 struct error *err)
{
	int r;
	do
		r = tiers->store->ops->list(tiers->store, key, page, arg, err);
	while (health_retry_cold(tiers, &r, since_ns, err));
	return r == 0 || r == -ECANCELED || r == -EACCES ? r : -EIO; /* Never "no such file" (I5). */
}

static int listing_add_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct first_listing *listing = arg;
	struct index *index = listing->tiers->index;
	struct inode directory;
	if (listing->tiers->stopping)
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
			outside_import(listing->tiers, &directory, key, found);
	}
	index_put_inode(index, &directory);
	return index_commit(index, listing->err);
}

static int listing_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	struct inode directory;
	int r = index_get_inode(tiers->index, job->id, &directory);
	if (r < 0 || !directory.unlisted)
		return r == -EIO ? error_sys(err, r, "cannot read the index") : 0;
	struct first_listing listing = {tiers, job->id, directory.text, err};
	TRY(listing_read(tiers, directory.text, job->since_ns, listing_add_page, &listing, err));

	TRANSACTION(tiers->index);
	if (index_get_inode(tiers->index, job->id, &directory) == 0) {
		directory.unlisted = false;
		directory.text[0] = '\0';
		index_put_inode(tiers->index, &directory);
	}
	return index_commit(tiers->index, err);
}

int listing_await(struct tiers *tiers, uint64_t ino, enum priority priority, struct waiter *waiter)
{
	struct job job = {.run = listing_job, .id = ino, .pool = tiers->cold_pool, .priority = priority};
	if (waiter)
		return job_await(tiers, &job, waiter, WAIT_LISTING);
	job_start(tiers, &job);
	return 0;
}

int listing_need(struct tiers *tiers, const struct inode *directory, struct waiter *waiter)
{
	return directory->unlisted ? listing_await(tiers, directory->ino, PRIORITY_DEMAND, waiter) : 0;
}

static int listing_probe_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	struct inode directory;
	if (index_get_inode(tiers->index, job->id, &directory) < 0 || !directory.unlisted)
		return 0;

	struct store_details details;
	struct store_entry found = {job->name, details.target};
	int r = -ENOENT;
	/* The directory first: where a store has both, that keeps the name. */
	for (int is_directory = 1; is_directory >= 0 && r == -ENOENT; is_directory--) {
		g_autofree char *key = key_child(directory.text, job->name, is_directory);
		if (strlen(key) >= KEY_BYTES || strcmp(key, STORE_PRIVATE) == 0)
			return 0;
		do
			r = tiers->store->ops->stat(tiers->store, key, &found.object, &details, err);
		while (health_retry_cold(tiers, &r, job->since_ns, err));
	}
	if (r < 0)
		return r == -ENOENT ? 0 : r == -EACCES || r == -ECANCELED ? r : -EIO;
	return listing_add_page(&(struct first_listing){tiers, job->id, directory.text, err}, &found, 1);
}

int listing_probe(struct tiers *tiers, const struct inode *directory, const char *name, struct waiter *waiter)
{
	if (!directory->unlisted || (waiter->waited & WAIT_PROBE))
		return -ENOENT;
	if (tiers->config->scan) /* Its neighbours will be wanted next. */
		listing_await(tiers, directory->ino, PRIORITY_PREFETCH, NULL);
	struct job job = {
		.run = listing_probe_job, .id = directory->ino, .name = name, .pool = tiers->cold_pool};
	return job_await(tiers, &job, waiter, WAIT_PROBE);
}

int listing_ensure_above(struct tiers *tiers, const char *key, struct error *err)
{
	struct sleeper sleeper;
	sleeper_init(&sleeper);
	for (const char *end = key; end && index_totals(tiers->index).unlisted;
	     end = strchr(end, '/'), end += !!end) {
		g_autofree char *above = g_strndup(key, (size_t)(end - key));
		uint64_t ino;
		int r = index_get_unlisted(tiers->index, above, &ino);
		if (r == 0) {
			r = listing_await(tiers, ino, PRIORITY_DEMAND, &sleeper.waiter);
			sleeper_again(&sleeper, &r, err);
		}
		if (r < 0 && r != -ENOENT)
			return r;
	}
	return 0;
}
