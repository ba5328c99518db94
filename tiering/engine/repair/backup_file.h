/* backup_file: a backup is JSON lines in one zstd frame. Memory does not depend on their number. */
#pragma once

#include "engine/core/engine.h"
#include "store/compressor.h"

#define BACKUP_FORMAT 1

#define BACKUP_FOLDER STORE_PRIVATE "nodes/"

#define BACKUP_NAME "index.jsonl.zst"

struct backup_writer {
	compressor_t *compressor;
	uint64_t lines;
};

struct backup_source {
	struct engine *engine;
	const char *node;
	bool local;
};

/* Gives `visit` each line, the header first; a positive result stops early. -ENOENT if there is no backup,
 * -EPROTO if it is of a newer format, -EBADMSG if it is damaged: which may show only at its end. */
typedef int backup_line_fn(void *arg, const json_t *line);

/* Where a node's is: on a drive, on whichever hot drive has the newest, and in the cold tier. The caller
 * frees these. */
char *backup_path_on(const struct drive *drive, const char *node);

char *backup_local_path(struct engine *engine, const char *node);

char *backup_key(const char *node);

/* Bytes as a JSON string, and back. The latter gives NULL for anything else; the caller frees it. */
json_t *backup_text(const char *bytes);

char *backup_bytes(const json_t *line, const char *field);

/* Takes `line`. A failure is kept for the end. */
void backup_write(struct backup_writer *writer, json_t *line);

/* Returns 0 or an errno. */
int backup_writer_end(struct backup_writer *writer);

int backup_read(const struct backup_source *source, backup_line_fn *visit, void *arg, struct error *err);
