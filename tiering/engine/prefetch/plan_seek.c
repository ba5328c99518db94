#include "plan_seek.h"

#include "resolve_as.h"

/* Another job's reads of the same file match an entry here and there. Readers count as found at this many
 * matches in the plan's order, each at most so many entries after the last. */
#define CHAIN_MATCHES 4
#define CHAIN_GAP_ENTRIES 4
#define PAGE_BYTES 4096

/* What the reader wanted is at the start of a read, or after a page fault in its middle. */
static bool plan_seek_fits(const struct file_range *entry, const struct file_range *read)
{
	uint64_t page = entry->offset_bytes / PAGE_BYTES;
	return page == read->offset_bytes / PAGE_BYTES ||
	       page == (read->offset_bytes + read->bytes / 2) / PAGE_BYTES;
}

uint64_t plan_seek(struct engine *engine, const char *mountpoint, const struct spool *spool,
		   const struct spool_head *head, const struct plan_misses *misses)
{
	g_autofree struct spool *ahead = spool_fork(spool);
	struct {
		uint64_t entry;
		unsigned matches;
	} chains[PLAN_SEEK_MISSES] = {0}; /* The one that ends with each miss. */
	const char *text;
	for (uint64_t entry = 1; !engine->stopping && (text = spool_take(ahead, head)); entry++) {
		struct file_range range;
		if (!plan_entry_parse_range(text, &range))
			continue;
		for (unsigned i = 0; i < misses->count; i++) {
			struct plan_target target;
			if (!plan_seek_fits(&range, &misses->reads[i]) ||
			    resolve_entry_as(engine, &head->who, mountpoint, head->directory, text, &target) <
				    0 ||
			    target.range.ino != misses->reads[i].ino)
				continue;
			unsigned matches = 0;
			for (unsigned j = 0; j < i; j++)
				if (chains[j].entry < entry && entry - chains[j].entry <= CHAIN_GAP_ENTRIES)
					matches = MAX(matches, chains[j].matches);
			chains[i].entry = entry;
			if ((chains[i].matches = matches + 1) == CHAIN_MATCHES)
				return ahead->taken_mark;
		}
	}
	return 0;
}
