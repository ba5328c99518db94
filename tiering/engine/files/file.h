/* file: what is known in memory about one regular file that is in use, or lately was.
 *
 * Each group of fields belongs to the module that it names. Others may only read it, under the lock that it
 * names.
 */
#pragma once

#include "engine/core/drive.h"
#include "policy/heat.h"

struct file {
	struct engine *engine;
	uint64_t ino, content;
	struct lock lock; /* Whoever opens the file or changes its copy holds it. */

	/* file_table.c, under `lock`. From `for_versions` on, they are as in the index. */
	atomic_uint handles, writers;
	atomic_int_fast64_t opened_ns; /* Since when it has had handles, on the steady clock. */
	bool for_versions, plain, compressed, sampled;
	atomic_bool open;    /* With writers and without this, their opens were lazy (access/writable.h). */
	struct drive *drive; /* Never NULL; meaningless without a copy. */
	uint64_t serial, disk_bytes;
	atomic_uint_fast64_t size_bytes;
	/* file_table.c, under the table's lock. */
	atomic_bool gone;
	unsigned references;
	GList idle_link;

	/* writing.c, spill.c, and orphans.c as it goes. Rises before a byte can change, which an upload
	 * checks (I3).
	 */
	atomic_uint write_opens;
	/* descriptor.c, under `lock`. For reading and for writing, or NULL. */
	struct cached_fd *fds[2];
	/* access/ and fetch/stage.c, under `lock`; given up by file_release_copy(). */
	int backing_id; /* With handles and no id, the daemon serves it: one mode until the last closes. */
	unsigned backing_returns; /* Its drive's, when the id was made; UINT_MAX for an earlier worker's. */
	struct frames *frames; /* The table of a compressed copy, or NULL; kept only while it has handles. */
	/* fetch/fill.c. Fills for its first write. Rules and pins leave its chunks alone meanwhile. */
	atomic_uint write_fills;
	/* access/write.c. Where the last served write ended. */
	atomic_uint_fast64_t written_to_bytes;
	/* page_cache.c. The last round in which it was noted, or 0. */
	atomic_uint noted_round;
	/* access/sharing.c. When a close() that waited for the cold tier last returned. */
	atomic_int_fast64_t closing_ns;
	/* namespace/follow.c, under its lock. The checksum of the chunks fetched so far, and which those are.
	 */
	struct fetched_sum {
		uint64_t generation, size_bytes, chunks;
		struct checksum sum;
	} fetched_sum;
	/* namespace/external.c. When an outside change took its last name, or 0. */
	atomic_int_fast64_t replaced_ns;
	/* namespace/follow.c. When it last grew outside, or 0. */
	atomic_int_fast64_t grown_ns;
	/* writeback/append.c. Its last upload sent much that the cold tier had already. */
	atomic_bool resent;
	/* placement/, under `lock`. */
	unsigned moving;
	atomic_uint moves_refused; /* Because another was under way. */
	atomic_uint changes;       /* Those that the daemon is making to its bytes. Falls without the lock. */
	bool spilling;             /* It is changing drives under its writers, who wait. */
	bool compress_queued;
	atomic_bool evicting; /* Someone counts on its room. */
	/* fetch/source.c. Some of its bytes have come from the cold tier. */
	atomic_bool fetched;
	/* prefetch/. It was opened while cold, with no plan; and how much of it has been read since. */
	atomic_bool missed;
	atomic_uint_fast64_t served_bytes;
	/* usage.c. The directory that it counts under, or 0; and what was promoted since its last open. */
	atomic_uint_fast64_t dataset, unread_bytes;
	/* usage.c. What readers got from flash and from the cold tier; and whether its opens count for its
	 * reads. */
	atomic_uint_fast64_t hit_bytes, miss_bytes;
	atomic_bool counted_at_open;
	/* stream_table.c and fetch/, under the streams' lock. */
	struct stream *stream;
	/* chunk_map.c, under the streams' lock. It is set under `lock` too. */
	struct chunk_map *_Atomic chunk_map;
	/* heat_table.c, under its lock. */
	atomic_uint_fast64_t parent; /* Anyone may read this one. */
	struct heat heat;
	double newcomer_ticks; /* The estimate straight after its last read. */
	bool heat_unsaved;
};

static inline struct local *file_local(const struct file *file)
{
	return file->drive->local;
}

static inline struct local_name file_copy_name(const struct file *file)
{
	return (struct local_name){file->content, file->serial};
}
