#include "sample.h"

#include "base/clock.h"
#include "certainty.h"
#include "engine/state/names.h"
#include "index/namespace.h"
#include "question.h"

#define PAGE_ENTRIES 1024
/* Small directories may be sampled in vain this often, after a first few. */
#define VAIN_INTERVAL_NS (4 * NS_PER_S)
#define VAIN_BURST 8

struct sampler {
	struct lock lock;
	int64_t paid_until_ns; /* On the steady clock. */
};

struct candidate {
	int64_t stored_ns;
	uint64_t ino;
};

struct sample {
	struct engine *engine;
	GArray *candidates; /* The oldest first. */
	uint64_t presumed;  /* Files that an earlier sample covers. */
	struct error *err;
};

/* Of candidates, with both ends. */
struct span {
	int64_t first, last;
};

struct sampler *sampler_new(void)
{
	struct sampler *sampler = g_new0(struct sampler, 1);
	sampler->lock = LOCK_OF_RANK(RANK_LEAF);
	return sampler;
}

/* Returns whether another may be afforded. */
static bool sampler_charge(struct sampler *sampler, int samples)
{
	int64_t now_ns = clock_steady_ns();
	LOCKED(&sampler->lock);
	sampler->paid_until_ns = MAX(sampler->paid_until_ns, now_ns) + samples * VAIN_INTERVAL_NS;
	return sampler->paid_until_ns - now_ns <= (VAIN_BURST - 1) * VAIN_INTERVAL_NS;
}

static bool sample_is_needless(const struct inode *directory)
{
	return directory->sampling.described && directory->files <= CERTAINTY_FEW_FILES;
}

static bool sample_is_rationed(const struct inode *directory)
{
	return directory->files < SAMPLE_FILES_WORTHWHILE && directory->ino != ROOT_INO;
}

bool sample_is_due(struct engine *engine, const struct inode *directory)
{
	return engine->store->remote && directory->files && !directory->sampling.done &&
	       !directory->unlisted && !sample_is_needless(directory) &&
	       (!sample_is_rationed(directory) || sampler_charge(engine->sampler, 0));
}

static bool sample_covers(const struct sampling *sampling, const struct inode *file)
{
	return file->attributes.mtime_ns >= sampling->plain_from_ns &&
	       file->attributes.mtime_ns <= sampling->plain_to_ns && sampling->plain_to_ns;
}

bool sample_presumes(const struct inode *directory, const struct inode *file)
{
	if (!file->content || file->certainty != ATTRIBUTES_ASSUMED || directory->unlisted ||
	    sample_is_needless(directory))
		return false;
	return sample_covers(&directory->sampling, file) ||
	       (!directory->sampling.done && sample_is_rationed(directory));
}

static int sample_compare(const void *a, const void *b)
{
	const struct candidate *one = a, *other = b;
	return one->stored_ns < other->stored_ns ? -1 : one->stored_ns > other->stored_ns;
}

static int sample_collect(struct sample *sample, const struct inode *directory)
{
	struct index *index = sample->engine->index;
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	do {
		if (names_next_page(index, directory->ino, page, PAGE_ENTRIES) < 0)
			return error_sys(sample->err, -EIO, "cannot read the index");
		const struct entry *entries = (const struct entry *)page->data;
		index_read_ahead(index, entries, page->len);
		for (unsigned i = 0; i < page->len; i++) {
			struct inode file;
			if (!S_ISREG(entries[i].type) || index_get_inode(index, entries[i].ino, &file) < 0 ||
			    file.certainty != ATTRIBUTES_ASSUMED)
				continue;
			if (sample_covers(&directory->sampling, &file))
				sample->presumed++;
			else
				g_array_append_vals(sample->candidates,
						    &(struct candidate){file.attributes.mtime_ns, file.ino},
						    1);
		}
	} while (page->len == PAGE_ENTRIES && !sample->engine->stopping);
	g_array_sort(sample->candidates, sample_compare);
	return sample->engine->stopping ? -ECANCELED : 0;
}

static const struct candidate *sample_at(const struct sample *sample, int64_t place)
{
	return &g_array_index(sample->candidates, struct candidate, place);
}

/* 1 if the file has no mode and owner of its own. One that may not be asked cannot be read either. */
static int sample_is_plain(struct sample *sample, int64_t place)
{
	struct inode file;
	uint64_t ino = sample_at(sample, place)->ino;
	int r = question_settle(sample->engine, ino, sample->err);
	if (r == -EHOSTUNREACH || r == -ENXIO || r == -ECANCELED)
		return r;
	return r < 0 || (index_get_inode(sample->engine->index, ino, &file) == 0 && file.names &&
			 file.attributes.defaulted);
}

/* Moves *plain towards `end`, as far as the files are plain. */
static int sample_widen(struct sample *sample, int64_t *plain, int64_t end)
{
	int r = sample_is_plain(sample, end);
	if (r > 0)
		*plain = end;
	while (r >= 0 && llabs(end - *plain) > 1) {
		int64_t middle = (end + *plain) / 2;
		r = sample_is_plain(sample, middle);
		*(r > 0 ? plain : &end) = middle;
	}
	return MIN(r, 0);
}

/* Returns 1 if it has found some plain files. */
static int sample_search(struct sample *sample, struct span *ret)
{
	int64_t last = (int64_t)sample->candidates->len - 1;
	int oldest = sample_is_plain(sample, 0), newest = oldest < 0 ? oldest : sample_is_plain(sample, last);
	TRY(newest);
	*ret = (struct span){0, last};
	if (oldest && newest)
		return 1;
	if (last < CERTAINTY_FEW_FILES)
		return 0;
	int middle = sample_is_plain(sample, last / 2);
	if (middle < 0 || !(oldest || middle || newest))
		return middle;
	ret->first = ret->last = middle ? last / 2 : oldest ? 0 : last;
	TRY(sample_widen(sample, &ret->first, 0));
	TRY(sample_widen(sample, &ret->last, last));
	return 1;
}

static void sample_adopt(const struct sample *sample, struct span span, struct sampling *sampling)
{
	int64_t from_ns = sample_at(sample, span.first)->stored_ns,
		to_ns = sample_at(sample, span.last)->stored_ns;
	bool has_older = span.first > 0, has_newer = span.last + 1 < sample->candidates->len;
	/* Many servers' times are whole seconds, which a neighbour that is not plain may share. */
	if (has_older)
		from_ns = MAX(from_ns, sample_at(sample, span.first - 1)->stored_ns + 1);
	if (has_newer)
		to_ns = MIN(to_ns, sample_at(sample, span.last + 1)->stored_ns - 1);
	if (sample->presumed && !has_older && !has_newer) {
		from_ns = MIN(from_ns, sampling->plain_from_ns);
		to_ns = MAX(to_ns, sampling->plain_to_ns);
	} else if (sample->presumed > (uint64_t)(span.last - span.first)) {
		return;
	}
	sampling->plain_from_ns = from_ns;
	sampling->plain_to_ns = to_ns;
}

int sample_run(struct engine *engine, uint64_t ino, struct error *err)
{
	struct inode directory;
	if (index_get_inode(engine->index, ino, &directory) < 0 || directory.sampling.done)
		return 0;
	g_autoptr(GArray) candidates = g_array_new(FALSE, FALSE, sizeof(struct candidate));
	struct sample sample = {engine, candidates, .err = err};
	TRY(sample_collect(&sample, &directory));
	struct span span;
	int found = 0;
	if (candidates->len > (directory.sampling.described ? CERTAINTY_FEW_FILES : 0))
		TRY(found = sample_search(&sample, &span));
	if (found && sample_is_rationed(&directory))
		sampler_charge(engine->sampler, 1);

	TRANSACTION(engine->index);
	if (index_get_inode(engine->index, ino, &directory) == 0) {
		if (found)
			sample_adopt(&sample, span, &directory.sampling);
		directory.sampling.done = true;
		directory.sampling.newcomers = 0;
		index_put_inode(engine->index, &directory);
	}
	return index_commit(engine->index, err);
}
