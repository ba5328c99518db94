/* backup: what the index knows and a listing of the cold tier does not. It never holds the queue, so
 * restoring an old one changes nothing in the cold tier. docs/repair.md gives the format. */
#pragma once

#include "mover/repair/findings.h"
#include "store/packing.h"

#define BACKUP_FORMAT 1
#define BACKUP_FOLDER STORE_PRIVATE "nodes/"
#define BACKUP_NAME "index.jsonl.zst"

/* Writes this node's to the hot tier, and from there to the cold tier unless that is read-only. */
int backup_make(struct tiers *tiers, struct progress *progress, struct error *err);

/* Where a node's is. The caller frees these. */
char *backup_local_path(const struct tiers *tiers, const char *node);
char *backup_key(const char *node);

/* ---- backup_file.c: JSON lines in one zstd frame. Memory does not depend on their number. */

/* Bytes as a JSON string, and back. The latter gives NULL for anything else; the caller frees it. */
json_t *backup_text(const char *bytes);
char *backup_bytes(const json_t *line, const char *field);

struct backup_writer {
	packer_t *packer;
	uint64_t lines;
};
/* Takes `line`. A failure is kept for the end. */
void backup_write(struct backup_writer *writer, json_t *line);
/* Returns 0 or an errno. */
int backup_writer_end(struct backup_writer *writer);

struct backup_source {
	struct tiers *tiers;
	const char *node;
	bool local;
};
/* Gives `visit` each line, the header first; a positive result stops early. -ENOENT if there is no backup,
 * -EPROTO if it is of a newer format, -EBADMSG if it is damaged: which may show only at its end. */
typedef int backup_line_fn(void *arg, const json_t *line);
int backup_read(const struct backup_source *source, backup_line_fn *visit, void *arg, struct error *err);

/* ---- restore.c. For tiers that are listed, and not mounted. */

/* Applies a node's backup to the files that are still what it describes. progress->changed counts
 * those, and progress->removed the rest. Gives its time in *ret_ns. */
int restore_backup(struct tiers *tiers, const char *node, int64_t *ret_ns, struct progress *progress,
		   struct error *err);
