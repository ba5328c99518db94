/* append: lets an upload leave out the bytes that the cold tier has already.
 *
 * The daemon does not see passthrough writes, so nothing is taken on trust. A cold record has the checksum
 * of its object, and the copy must have that checksum over that length. A snapshot may change as it is
 * sent, so its checksum is of the very bytes that went out.
 *
 * Private to  writeback/
 */
#pragma once

#include "engine/files/file.h"
#include "engine/state/cold_record.h"

/* Starts as zeros. */
struct append {
	struct file *file;
	const struct content *content;
	struct cold_record cold;
	struct write_id write_id;
	struct store_prefix prefix;
	struct checksum *chunk_sums;
};

/* Finds the content's cold object, if it may begin with that, and that can be proved. */
bool append_find_cold(struct engine *engine, const struct content *content, struct cold_record *ret);
/* Gives `source`, which reads the content's copy, the prefix that it is proved to begin with, if any. */
int append_begin(struct append *append, struct file *file, const struct content *content,
		 struct store_source *source, struct error *err);
/* Whether the file has not been truncated since. */
bool append_still_holds(const struct append *append);
/* Call once the put has succeeded. Gives `stored` its checksum, and returns how many bytes were sent. */
uint64_t append_note_sent(struct append *append, const struct store_source *source,
			  struct cold_record *stored);
/* Frees what append_begin() took. */
void append_end(struct append *const *append);
