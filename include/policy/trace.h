/* trace: the accesses to a mount, as `tierfs trace` stores them. Pure: it works on bytes in memory.
 *
 * A trace is TRACE_MAGIC, a version byte, and records: a kind byte, varints, and perhaps a counted text. A
 * directory or a file is described before anything refers to it, so an open takes about six bytes, and a
 * range about twice that.
 */
#pragma once

#include "base/config.h"

#include <glib.h>

#define TRACE_MAGIC "tierfs trace\n"
#define TRACE_VERSION 2

/* With what each record's numbers mean. */
enum trace_kind {
	/* Accesses: inode, microseconds since the last. These three are opens that stand for a read of the
	 * whole file, by the tier that served it. */
	TRACE_READ_HOT = TIER_HOT,
	TRACE_READ_WARM = TIER_WARM,
	TRACE_READ_COLD = TIER_COLD,
	TRACE_HELD,  /* Still open, which adds heat. */
	TRACE_WRITE, /* Its last writer closed it. */
	/* Begins each worker's part: microseconds since 1970, two capacities, two disks' sizes. */
	TRACE_MOUNT,
	TRACE_RULE,      /* The text is an assignment that trace_keeps(). */
	TRACE_DIRECTORY, /* Inode, parent (0 for the root), files in it, files at any depth; its name. */
	TRACE_FILE,      /* Inode, directory, size, mtime in seconds since 1970; its name. */
	TRACE_LOST,      /* How many accesses the recorder was too slow for. */
	/* From version 2, for files of more than one chunk: accesses with the tier as a third number. */
	TRACE_OPEN,  /* An open whose reads follow as ranges, unless the page cache answers them. */
	TRACE_RANGE, /* Then its offset and length. */
	TRACE_KINDS,
};

/* No request from the kernel is nearly this long. */
#define TRACE_RANGE_BYTES_MAX (16 << 20)

#define TRACE_NUMBERS_MAX 5

struct trace_record {
	enum trace_kind kind;
	uint64_t numbers[TRACE_NUMBERS_MAX];
	const char *text;
};

/* Whether a trace carries this section.key=value: those of rules and watermarks. */
bool trace_keeps(const char *assignment);
void trace_append(GByteArray *bytes, const struct trace_record *record);

/* ---- A whole trace, read back. Directories and files are named by their place in its arrays. */

struct trace_directory {
	uint32_t parent; /* Comes before it. The root is first, and is its own. */
	uint32_t key_bytes;
	uint64_t files, tree_files;
	const char *name;
};

struct trace_file {
	uint32_t directory;
	uint64_t size_bytes; /* The largest that it had. */
	bool ranged;         /* Some of its reads are known by their ranges. */
	uint64_t mtime_s;
	const char *name;
};

struct trace_access {
	uint32_t file;
	enum trace_kind kind;
	double time_s;  /* Since 1970. */
	enum tier tier; /* That served an open or a range. */
	uint32_t bytes;
	uint64_t offset_bytes;
};

struct trace {
	/* The mount as it was when the trace began. */
	uint64_t capacity_bytes[LOCAL_TIERS], disk_bytes[LOCAL_TIERS];
	GPtrArray *rules;

	GArray *directories, *files, *accesses;
	GStringChunk *names;
	uint64_t lost;
	bool cut_short; /* It ends inside a record, which is left out. */
};

/* Messages leave out the file's name, and read well after it. */
int trace_parse(const uint8_t *data, size_t bytes, struct trace **ret, struct error *err);
void trace_free(struct trace *trace);
typedef struct trace trace_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(trace_t, trace_free)

/* The file's path below the mount. The caller frees it. */
char *trace_key(const struct trace *trace, uint32_t file);
