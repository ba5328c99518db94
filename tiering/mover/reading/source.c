#include "mover/reading/source.h"

#include "mover/health.h"
#include "mover/namespace/outside.h"
#include "mover/versions/holder.h"
#include "store/shared.h"

#define RELOCATIONS_MAX 16

struct reading {
	struct tiers *tiers;
	int64_t since_ns;
};

static int source_read_cold(const struct shared_range *range, uint64_t offset_bytes, void *data, size_t bytes,
			    struct error *err)
{
	const struct reading *reading = range->arg;
	struct tiers *tiers = reading->tiers;
	int r;
	do
		r = tiers->store->ops->read(tiers->store, range->key, range->version, offset_bytes, data,
					    bytes, err);
	while (health_retry_cold(tiers, &r, reading->since_ns, err));
	if (r == 0)
		tiers->tier[TIER_COLD].read_bytes += bytes;
	return r;
}

static int source_read_version(struct tiers *tiers, const struct content *content,
			       const struct source_range *range, struct error *err)
{
	struct reading reading = {tiers, range->since_ns};
	struct shared_range wanted = {content->cold_key, content->cold_version, range->offset_bytes,
				      range->data,       range->bytes,          source_read_cold,
				      &reading,          range->staging};
	return tiers->shared ? shared_read(tiers->shared, &wanted, err)
			     : source_read_cold(&wanted, range->offset_bytes, range->data, range->bytes, err);
}

/* Reads from wherever the cold tier has the content now: write-back may be moving it. */
int source_read(struct tiers *tiers, const struct source_range *range, struct error *err)
{
	for (unsigned tries = 0;; tries++) {
		struct content content;
		int r = index_get_content(tiers->index, range->content, &content);
		if (r == -EIO)
			return error_sys(err, r, "cannot read the index");
		if (r < 0 || content.generation != range->generation ||
		    (range->staging ? !content_flushed(&content) : copy_is_whole(&content.copy)))
			return -EAGAIN;
		if (!range->bytes)
			return 0;

		if (!content.cold_version[0] && (r = holder_relocate(tiers, &content, err))) {
			TRY(r);
			continue;
		}
		r = source_read_version(tiers, &content, range, err);
		if (r != -ESTALE || tries == RELOCATIONS_MAX)
			return r == 0 || r == -ESTALE || r == -ECANCELED ? r : -EIO;

		struct content now;
		TRY(r = holder_relocate(tiers, &content, err));
		if (!r)
			outside_check_when_free(tiers, content.cold_key);
		if (index_get_content(tiers->index, content.id, &now) < 0 ||
		    (now.generation == content.generation && !strcmp(now.cold_key, content.cold_key) &&
		     !strcmp(now.cold_version, content.cold_version)))
			return -ESTALE;
	}
}
